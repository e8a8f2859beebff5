; The handler that XLA calls. It shares the instances among the threads of XLA's own pool.
;
; Each thread has a range of instances, the same on every step, so they stay in its cache. It takes
; them a chunk at a time, and then takes chunks from the other ranges. So the caller never waits for
; a thread that has not started. Such a thread may come after the call has returned: the job is on
; the heap, and the last to leave frees it.
;
; The types are the first fields of those in XLA's c_api.h, whose layout is stable.

%Frame = type { i64, ptr, ptr, ptr, i32, %Buffers, %Buffers } ; extension, api, context at 1, 2, 3
%Buffers = type { i64, ptr, i64, ptr, ptr }                   ; the buffers at 4
%Buffer = type { i64, ptr, i32, ptr }                         ; data at 3
%Extension = type { i64, i32, ptr, ptr }                      ; type at 1, metadata at 3
%Metadata = type { i64, %Version, i32 }
%Version = type { i64, ptr, i32, i32 }

; Those who hold it, threads, threads that have joined, instances done, arrays, and each range's
; next instance on a cache line of its own.
%Job = type { i64, i64, i64, i64, %Arrays, [$threads x [8 x i64]] }
%Arrays = type { [$operands x ptr], [$results x ptr] }

@nanoseconds = internal global i64 0 ; what the last call would have taken on one thread

declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare i32 @sched_yield()
declare i32 @timespec_get(ptr, i32)

define ptr @handler(ptr %frame) {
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
  store %Version { i64 24, ptr null, i32 0, i32 1 }, ptr %version.at
  %traits.at = getelementptr %Metadata, ptr %metadata, i64 0, i32 2
  store i32 0, ptr %traits.at
  ret ptr null
run:
  call void @run(ptr %frame)
  ret ptr null
}

define internal void @run(ptr %frame) {
entry:
  %threads = call i64 @threads_to_use(ptr %frame)
  %job = call ptr @calloc(i64 1, i64 ptrtoint (ptr getelementptr (%Job, ptr null, i64 1) to i64))
  store i64 %threads, ptr %job
  %threads.at = getelementptr %Job, ptr %job, i64 0, i32 1
  store i64 %threads, ptr %threads.at
  %operands = getelementptr %Job, ptr %job, i64 0, i32 4, i32 0
  call void @list_arrays(ptr %frame, i64 0, ptr %operands, i64 $operands)
  %results = getelementptr %Job, ptr %job, i64 0, i32 4, i32 1
  call void @list_arrays(ptr %frame, i64 1, ptr %results, i64 $results)
  br label %invite
invite:
  %invited = phi i64 [ 1, %entry ], [ %one.more, %schedule ], [ %one.more, %refused ]
  %is.short = icmp ult i64 %invited, %threads
  br i1 %is.short, label %schedule, label %work
schedule:
  %one.more = add i64 %invited, 1
  %is.scheduled = call i1 @ask_pool(ptr %frame, i64 17, ptr @help, ptr %job) ; ThreadPool_Schedule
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
  %scaled = mul i64 %elapsed, $size
  %whole = udiv i64 %scaled, %own
  store atomic i64 %whole, ptr @nanoseconds monotonic, align 8
  br label %check
check:
  %done.at = getelementptr %Job, ptr %job, i64 0, i32 3
  %done = load atomic i64, ptr %done.at acquire, align 8
  %is.done = icmp eq i64 %done, $size
  br i1 %is.done, label %end, label %wait
wait:
  call i32 @sched_yield()
  br label %check
end:
  call void @leave(ptr %job)
  ret void
}

; One more thread for each 40 microseconds of work, which repays waking it.
define internal i64 @threads_to_use(ptr %frame) {
  %pool.at = alloca i64
  store i64 1, ptr %pool.at
  call i1 @ask_pool(ptr %frame, i64 18, ptr %pool.at, ptr null) ; ThreadPool_NumThreads
  %pool = load i64, ptr %pool.at
  %work = load atomic i64, ptr @nanoseconds monotonic, align 8
  %helpers = udiv i64 %work, 40000
  %wanted = add i64 %helpers, 1
  %available = call i64 @llvm.umin.i64(i64 %pool, i64 $threads)
  %threads = call i64 @llvm.umin.i64(i64 %wanted, i64 %available)
  ret i64 %threads
}

; Call the function in that slot of XLA's table, and say whether it succeeded.
define internal i1 @ask_pool(ptr %frame, i64 %slot, ptr %first, ptr %second) {
  %request = alloca { i64, ptr, ptr, ptr, ptr }
  %api.at = getelementptr %Frame, ptr %frame, i64 0, i32 2
  %api = load ptr, ptr %api.at
  %context.at = getelementptr %Frame, ptr %frame, i64 0, i32 3
  %context = load ptr, ptr %context.at
  %a = insertvalue { i64, ptr, ptr, ptr, ptr } { i64 40, ptr null, ptr null, ptr null, ptr null }, ptr %context, 2
  %b = insertvalue { i64, ptr, ptr, ptr, ptr } %a, ptr %first, 3
  %c = insertvalue { i64, ptr, ptr, ptr, ptr } %b, ptr %second, 4
  store { i64, ptr, ptr, ptr, ptr } %c, ptr %request
  %function.at = getelementptr ptr, ptr %api, i64 %slot
  %function = load ptr, ptr %function.at
  %error = call ptr %function(ptr %request)
  %is.fine = icmp eq ptr %error, null
  br i1 %is.fine, label %end, label %discard
discard:
  %d = insertvalue { i64, ptr, ptr } { i64 24, ptr null, ptr null }, ptr %error, 2
  store { i64, ptr, ptr } %d, ptr %request
  %destroy.at = getelementptr ptr, ptr %api, i64 8 ; Error_Destroy
  %destroy = load ptr, ptr %destroy.at
  call void %destroy(ptr %request)
  br label %end
end:
  ret i1 %is.fine
}

; Copy the address of each operand (side 0) or result (side 1).
define internal void @list_arrays(ptr %frame, i64 %side, ptr %list, i64 %count) {
entry:
  %sides = getelementptr %Frame, ptr %frame, i64 0, i32 5
  %buffers.at = getelementptr %Buffers, ptr %sides, i64 %side, i32 4
  %buffers = load ptr, ptr %buffers.at
  br label %check
check:
  %i = phi i64 [ 0, %entry ], [ %next, %copy ]
  %more = icmp ult i64 %i, %count
  br i1 %more, label %copy, label %end
copy:
  %buffer.at = getelementptr ptr, ptr %buffers, i64 %i
  %buffer = load ptr, ptr %buffer.at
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

; Run chunks until none is left, and give the number of instances that were run.
define internal i64 @work(ptr %job, i64 %thread) noinline {
entry:
  %threads.at = getelementptr %Job, ptr %job, i64 0, i32 1
  %threads = load i64, ptr %threads.at
  %parts = mul i64 %threads, $chunks
  %share = udiv i64 $size, %parts
  %chunk = call i64 @llvm.umax.i64(i64 %share, i64 1)
  %arrays = getelementptr %Job, ptr %job, i64 0, i32 4
  %past = getelementptr %Arrays, ptr %arrays, i64 1
  %scratches.at = getelementptr ptr, ptr %past, i64 -1
  %scratches = load ptr, ptr %scratches.at
  %scratch = getelementptr [$scratch x i8], ptr %scratches, i64 %thread
  br label %take
take:
  %turn = phi i64 [ 0, %entry ], [ %turn, %run ], [ %next.turn, %move.on ]
  %count = phi i64 [ 0, %entry ], [ %new.count, %run ], [ %count, %move.on ]
  %ahead = add i64 %thread, %turn
  %range = urem i64 %ahead, %threads
  %low.scaled = mul i64 %range, $size
  %high.scaled = add i64 %low.scaled, $size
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
  call void @instances(ptr %arrays, ptr %scratch, i64 %start, i64 %stop)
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
