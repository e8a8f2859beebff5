"""The constants of Threefry-2x32 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3")."""

ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
PARITY = 0x1BD11BDA
ROUNDS = 20
