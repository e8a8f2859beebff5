"""Classes that earlier releases' pickles of a PettingZoo bridge name. Nothing reads them now."""


class ActionReader:
    pass


class _ArrayReader:
    pass
