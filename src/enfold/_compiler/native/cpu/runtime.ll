; What XLA calls for every kernel. It shares the instances among the threads of XLA's own pool.
;
; The unit of work is a block: the instances that a kernel runs side by side. Each thread has a range
; of blocks, the same on every step, so they stay in its cache. It takes them a chunk at a time, and
; then takes chunks from the other ranges. So the caller never waits for a thread that has not
; started. Such a thread may come after the call has returned: the job is on the heap, and the last
; to leave frees it.
;
; The first types are the first fields of those in XLA's c_api.h. `xla.py` checks them against that
; header, and fills in its version and the places of its functions.

%Frame = type { i64, ptr, ptr, ptr, i32, %Buffers, %Buffers } ; extension, api, context at 1, 2, 3
%Buffers = type { i64, ptr, i64, ptr, ptr }                   ; their number at 2, the buffers at 4
%Buffer = type { i64, ptr, i32, ptr, i64, ptr }               ; data at 3, shape at 5
%Extension = type { i64, i32, ptr, ptr }                      ; type at 1, metadata at 3
%Metadata = type { i64, %Version, i32 }
%Version = type { i64, ptr, i32, i32 }

; The function of `batch.py`, its lanes, the picoseconds that a block took in the last call, and the
; chunks in a range.
%Kernel = type { ptr, i64, i64, i64 }

; Those who hold it, threads, threads that have joined, blocks done, the task, and each range's next
; block on a cache line of its own. The addresses of the arrays follow.
%Job = type { i64, i64, i64, i64, %Task, [0 x [8 x i64]] }
; The kernel's function, its lanes, instances, blocks, arrays, scratch space, its bytes a thread, and
; the chunks in a range.
%Task = type { ptr, i64, i64, i64, ptr, ptr, i64, i64 }

@no.memory = private constant [30 x i8] c"No memory for a native kernel\00"
@mismatch = private constant [60 x i8] c"This jaxlib cannot call native kernels. Use backend=\22xla\22.\00\00"

declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare i32 @sched_yield()
declare i32 @timespec_get(ptr, i32)

define ptr @handle(ptr %frame, ptr %kernel) {
  %given = load i64, ptr %frame
  %is.whole = icmp uge i64 %given, ptrtoint (ptr getelementptr (%Frame, ptr null, i64 1) to i64)
  br i1 %is.whole, label %inspect, label %refuse
refuse:
  %refusal = call ptr @error(ptr %frame, ptr @mismatch, i32 9) ; FAILED_PRECONDITION
  ret ptr %refusal
inspect:
  %extension.at = getelementptr %Frame, ptr %frame, i64 0, i32 1
  %extension = load ptr, ptr %extension.at
  %is.plain = icmp eq ptr %extension, null
  br i1 %is.plain, label %run, label %extended
extended:
  %type.at = getelementptr %Extension, ptr %extension, i64 0, i32 1
  %type = load i32, ptr %type.at
  %wants.metadata = icmp eq i32 %type, 1
  br i1 %wants.metadata, label %describe, label %run
describe:
  %metadata.at = getelementptr %Extension, ptr %extension, i64 0, i32 3
  %metadata = load ptr, ptr %metadata.at
  %version.at = getelementptr %Metadata, ptr %metadata, i64 0, i32 1
  store %Version { i64 24, ptr null, i32 $MAJOR, i32 $MINOR }, ptr %version.at
  %traits.at = getelementptr %Metadata, ptr %metadata, i64 0, i32 2
  store i32 0, ptr %traits.at
  ret ptr null
run:
  %job = call ptr @prepare(ptr %frame, ptr %kernel)
  %is.missing = icmp eq ptr %job, null
  br i1 %is.missing, label %fail, label %go
fail:
  %failure = call ptr @error(ptr %frame, ptr @no.memory, i32 8) ; RESOURCE_EXHAUSTED
  ret ptr %failure
go:
  call void @run(ptr %frame, ptr %kernel, ptr %job)
  ret ptr null
}

; The job, or null. The first result has a row for each instance, and the last for each thread.
define internal ptr @prepare(ptr %frame, ptr %kernel) {
  %operands.at = getelementptr %Frame, ptr %frame, i64 0, i32 5, i32 2
  %operands = load i64, ptr %operands.at
  %results.at = getelementptr %Frame, ptr %frame, i64 0, i32 6, i32 2
  %results = load i64, ptr %results.at
  %last = sub i64 %results, 1
  %size = call i64 @length(ptr %frame, i64 0, i64 0)
  %most = call i64 @length(ptr %frame, i64 %last, i64 0)
  %bytes = call i64 @length(ptr %frame, i64 %last, i64 1)
  %known = load { ptr, i64 }, ptr %kernel
  %lanes = extractvalue { ptr, i64 } %known, 1
  %before.last = sub i64 %size, 1
  %last.block = udiv i64 %before.last, %lanes
  %blocks = add i64 %last.block, 1
  %threads = call i64 @threads_to_use(ptr %frame, ptr %kernel, i64 %blocks, i64 %most)

  %count = add i64 %operands, %results
  %list = getelementptr %Job, ptr null, i64 0, i32 5, i64 %threads
  %past = getelementptr ptr, ptr %list, i64 %count
  %needed = ptrtoint ptr %past to i64
  %job = call ptr @calloc(i64 1, i64 %needed)
  %is.missing = icmp eq ptr %job, null
  br i1 %is.missing, label %end, label %fill
fill:
  store i64 %threads, ptr %job
  %threads.at = getelementptr %Job, ptr %job, i64 0, i32 1
  store i64 %threads, ptr %threads.at
  %arrays = getelementptr %Job, ptr %job, i64 0, i32 5, i64 %threads
  call void @list_arrays(ptr %frame, i64 0, ptr %arrays, i64 %operands)
  %outputs = getelementptr ptr, ptr %arrays, i64 %operands
  call void @list_arrays(ptr %frame, i64 1, ptr %outputs, i64 %results)
  %scratch.at = getelementptr ptr, ptr %outputs, i64 %last
  %scratch = load ptr, ptr %scratch.at
  %function = extractvalue { ptr, i64 } %known, 0
  %a = insertvalue %Task poison, ptr %function, 0
  %b = insertvalue %Task %a, i64 %lanes, 1
  %c = insertvalue %Task %b, i64 %size, 2
  %d = insertvalue %Task %c, i64 %blocks, 3
  %e = insertvalue %Task %d, ptr %arrays, 4
  %f = insertvalue %Task %e, ptr %scratch, 5
  %g = insertvalue %Task %f, i64 %bytes, 6
  %chunks.at = getelementptr %Kernel, ptr %kernel, i64 0, i32 3
  %chunks = load i64, ptr %chunks.at
  %task = insertvalue %Task %g, i64 %chunks, 7
  %task.at = getelementptr %Job, ptr %job, i64 0, i32 4
  store %Task %task, ptr %task.at
  br label %end
end:
  ret ptr %job
}

define internal void @run(ptr %frame, ptr %kernel, ptr %job) {
entry:
  %threads.at = getelementptr %Job, ptr %job, i64 0, i32 1
  %threads = load i64, ptr %threads.at
  %blocks.at = getelementptr %Job, ptr %job, i64 0, i32 4, i32 3
  %blocks = load i64, ptr %blocks.at
  br label %invite
invite:
  %invited = phi i64 [ 1, %entry ], [ %one.more, %schedule ], [ %one.more, %refused ]
  %is.short = icmp ult i64 %invited, %threads
  br i1 %is.short, label %schedule, label %work
schedule:
  %one.more = add i64 %invited, 1
  %is.scheduled = call i1 @ask_pool(ptr %frame, i64 $ThreadPool_Schedule, ptr @help, ptr %job)
  br i1 %is.scheduled, label %invite, label %refused
refused:
  call void @leave(ptr %job)
  br label %invite
work:
  %before = call i64 @now()
  %own = call i64 @work(ptr %job, i64 0)
  %after = call i64 @now()
  %has.worked = icmp ne i64 %own, 0
  br i1 %has.worked, label %estimate, label %check
estimate:
  %elapsed = sub i64 %after, %before
  %scaled = mul i64 %elapsed, 1000
  %each = udiv i64 %scaled, %own
  %each.at = getelementptr %Kernel, ptr %kernel, i64 0, i32 2
  store atomic i64 %each, ptr %each.at monotonic, align 8
  br label %check
check:
  %done.at = getelementptr %Job, ptr %job, i64 0, i32 3
  %done = load atomic i64, ptr %done.at acquire, align 8
  %is.done = icmp eq i64 %done, %blocks
  br i1 %is.done, label %end, label %wait
wait:
  call i32 @sched_yield()
  br label %check
end:
  call void @leave(ptr %job)
  ret void
}

; One more thread for each 40 microseconds of work, which repays waking it.
define internal i64 @threads_to_use(ptr %frame, ptr %kernel, i64 %blocks, i64 %most) {
  %pool.at = alloca i64
  store i64 1, ptr %pool.at
  call i1 @ask_pool(ptr %frame, i64 $ThreadPool_NumThreads, ptr %pool.at, ptr null)
  %pool = load i64, ptr %pool.at
  %each.at = getelementptr %Kernel, ptr %kernel, i64 0, i32 2
  %each = load atomic i64, ptr %each.at monotonic, align 8
  %work = mul i64 %each, %blocks
  %helpers = udiv i64 %work, 40000000
  %wanted = add i64 %helpers, 1
  %available = call i64 @llvm.umin.i64(i64 %pool, i64 %most)
  %threads = call i64 @llvm.umin.i64(i64 %wanted, i64 %available)
  ret i64 %threads
}

; The function in that slot of XLA's table.
define internal ptr @function(ptr %frame, i64 %slot) {
  %api.at = getelementptr %Frame, ptr %frame, i64 0, i32 2
  %api = load ptr, ptr %api.at
  %function.at = getelementptr ptr, ptr %api, i64 %slot
  %function = load ptr, ptr %function.at
  ret ptr %function
}

define internal ptr @error(ptr %frame, ptr %message, i32 %code) {
  %request = alloca { i64, ptr, ptr, i32 }
  %a = insertvalue { i64, ptr, ptr, i32 } { i64 28, ptr null, ptr null, i32 0 }, ptr %message, 2
  %b = insertvalue { i64, ptr, ptr, i32 } %a, i32 %code, 3
  store { i64, ptr, ptr, i32 } %b, ptr %request
  %create = call ptr @function(ptr %frame, i64 $Error_Create)
  %error = call ptr %create(ptr %request)
  ret ptr %error
}

; Call the thread pool's function in that slot, and say whether it succeeded.
define internal i1 @ask_pool(ptr %frame, i64 %slot, ptr %first, ptr %second) {
  %request = alloca { i64, ptr, ptr, ptr, ptr }
  %context.at = getelementptr %Frame, ptr %frame, i64 0, i32 3
  %context = load ptr, ptr %context.at
  %a = insertvalue { i64, ptr, ptr, ptr, ptr } { i64 40, ptr null, ptr null, ptr null, ptr null }, ptr %context, 2
  %b = insertvalue { i64, ptr, ptr, ptr, ptr } %a, ptr %first, 3
  %c = insertvalue { i64, ptr, ptr, ptr, ptr } %b, ptr %second, 4
  store { i64, ptr, ptr, ptr, ptr } %c, ptr %request
  %function = call ptr @function(ptr %frame, i64 %slot)
  %error = call ptr %function(ptr %request)
  %is.fine = icmp eq ptr %error, null
  br i1 %is.fine, label %end, label %discard
discard:
  %d = insertvalue { i64, ptr, ptr } { i64 24, ptr null, ptr null }, ptr %error, 2
  store { i64, ptr, ptr } %d, ptr %request
  %destroy = call ptr @function(ptr %frame, i64 $Error_Destroy)
  call void %destroy(ptr %request)
  br label %end
end:
  ret i1 %is.fine
}

; An operand (side 0) or a result (side 1).
define internal ptr @buffer(ptr %frame, i64 %side, i64 %i) {
  %sides = getelementptr %Frame, ptr %frame, i64 0, i32 5
  %buffers.at = getelementptr %Buffers, ptr %sides, i64 %side, i32 4
  %buffers = load ptr, ptr %buffers.at
  %buffer.at = getelementptr ptr, ptr %buffers, i64 %i
  %buffer = load ptr, ptr %buffer.at
  ret ptr %buffer
}

define internal i64 @length(ptr %frame, i64 %result, i64 %axis) {
  %buffer = call ptr @buffer(ptr %frame, i64 1, i64 %result)
  %shape.at = getelementptr %Buffer, ptr %buffer, i64 0, i32 5
  %shape = load ptr, ptr %shape.at
  %length.at = getelementptr i64, ptr %shape, i64 %axis
  %length = load i64, ptr %length.at
  ret i64 %length
}

; Copy the address of each array on that side.
define internal void @list_arrays(ptr %frame, i64 %side, ptr %list, i64 %count) {
entry:
  br label %check
check:
  %i = phi i64 [ 0, %entry ], [ %next, %copy ]
  %more = icmp ult i64 %i, %count
  br i1 %more, label %copy, label %end
copy:
  %buffer = call ptr @buffer(ptr %frame, i64 %side, i64 %i)
  %data.at = getelementptr %Buffer, ptr %buffer, i64 0, i32 3
  %data = load ptr, ptr %data.at
  %place = getelementptr ptr, ptr %list, i64 %i
  store ptr %data, ptr %place
  %next = add i64 %i, 1
  br label %check
end:
  ret void
}

define internal void @help(ptr %job) {
  %joined.at = getelementptr %Job, ptr %job, i64 0, i32 2
  %joined = atomicrmw add ptr %joined.at, i64 1 monotonic
  %thread = add i64 %joined, 1
  call i64 @work(ptr %job, i64 %thread)
  call void @leave(ptr %job)
  ret void
}

; Run chunks until none is left, and give the number of blocks that were run.
define internal i64 @work(ptr %job, i64 %thread) noinline {
entry:
  %threads.at = getelementptr %Job, ptr %job, i64 0, i32 1
  %threads = load i64, ptr %threads.at
  %task.at = getelementptr %Job, ptr %job, i64 0, i32 4
  %task = load %Task, ptr %task.at
  %function = extractvalue %Task %task, 0
  %lanes = extractvalue %Task %task, 1
  %size = extractvalue %Task %task, 2
  %blocks = extractvalue %Task %task, 3
  %arrays = extractvalue %Task %task, 4
  %scratches = extractvalue %Task %task, 5
  %bytes = extractvalue %Task %task, 6
  %offset = mul i64 %thread, %bytes
  %scratch = getelementptr i8, ptr %scratches, i64 %offset
  %chunks = extractvalue %Task %task, 7
  %parts = mul i64 %threads, %chunks
  %share = udiv i64 %blocks, %parts
  %part = add i64 %share, 1
  %is.alone = icmp eq i64 %threads, 1
  %chunk = select i1 %is.alone, i64 %blocks, i64 %part
  br label %take
take:
  %turn = phi i64 [ 0, %entry ], [ %turn, %run ], [ %next.turn, %move.on ]
  %count = phi i64 [ 0, %entry ], [ %new.count, %run ], [ %count, %move.on ]
  %ahead = add i64 %thread, %turn
  %range = urem i64 %ahead, %threads
  %low.scaled = mul i64 %range, %blocks
  %high.scaled = add i64 %low.scaled, %blocks
  %low = udiv i64 %low.scaled, %threads
  %high = udiv i64 %high.scaled, %threads
  %cursor = getelementptr %Job, ptr %job, i64 0, i32 5, i64 %range, i64 7
  %taken = atomicrmw add ptr %cursor, i64 %chunk monotonic
  %start = add i64 %low, %taken
  %is.left = icmp ult i64 %start, %high
  br i1 %is.left, label %run, label %move.on
run:
  %full = add i64 %start, %chunk
  %stop = call i64 @llvm.umin.i64(i64 %full, i64 %high)
  %first = mul i64 %start, %lanes
  %beyond = mul i64 %stop, %lanes
  %past = call i64 @llvm.umin.i64(i64 %beyond, i64 %size)
  call void %function(ptr %arrays, ptr %scratch, i64 %first, i64 %past)
  %length = sub i64 %stop, %start
  %new.count = add i64 %count, %length
  br label %take
move.on:
  %next.turn = add i64 %turn, 1
  %has.more = icmp ult i64 %next.turn, %threads
  br i1 %has.more, label %take, label %end
end:
  %done.at = getelementptr %Job, ptr %job, i64 0, i32 3
  atomicrmw add ptr %done.at, i64 %count release
  ret i64 %count
}

define internal void @leave(ptr %job) {
  %holders = atomicrmw sub ptr %job, i64 1 acq_rel
  %is.last = icmp eq i64 %holders, 1
  br i1 %is.last, label %free, label %end
free:
  call void @free(ptr %job)
  br label %end
end:
  ret void
}

define internal i64 @now() {
  %time = alloca { i64, i64 }
  call i32 @timespec_get(ptr %time, i32 1)
  %both = load { i64, i64 }, ptr %time
  %seconds = extractvalue { i64, i64 } %both, 0
  %fraction = extractvalue { i64, i64 } %both, 1
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  ret i64 %now
}
