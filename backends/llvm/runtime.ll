; What a model needs at run time: its context, a heap for buffers of open size, and a pool of threads.
; Everything lives in the context, so that any number of them can run at once. Names after a dollar sign are filled in.
; It asks the system only through the functions of posix.ll or windows.ll.

%Context = type {
  ptr,          ; 0: the arena, after which each thread has its scratch
  i64,          ; 1: how many threads may work, the caller's included
  i64,          ; 2: how many do
  ptr,          ; 3: null, or two int64 for each launch: the nanoseconds that it has taken, and how often it ran
  ptr,          ; 4: null, or a function that returns non-zero to stop a loop
  ptr,          ; 5: the first of all the blocks of the heap
  ptr,          ; 6: the context itself, if it is ours to free
  i64,          ; 7: non-zero once the workers must end
  i64,          ; 8: non-zero while a worker sleeps
  [6 x ptr],    ; 9: in the caller's memory, where the heap's room starts, what is next of it, and where it ends;
                ;    then the bytes of the blocks that the last run used, and the last entry of journal.ll
  i64,          ; 10: how many tasks have been dealt, ever
  [16 x i64],   ; 11: the monitor, on which workers sleep
  [16 x i64],   ; 12: the rest of it
  [64 x ptr],   ; 13: the free blocks of each size
  [0 x %Slot]   ; 14: one for each thread
}

; On a cache line of its own, so that handing a thread its work moves one line.
%Slot = type {
  i64,          ; 0: the end of its range of tasks, above the next one in the low half
  ptr,          ; 1: the kernel
  ptr,          ; 2: the kernel's arguments
  i64,          ; 3: how many tasks this thread has done, ever
  ptr,          ; 4: the context
  i64,          ; 5: its number
  i64,          ; 6: the system's handle for it
  i64,
  [8 x i64]     ; 8: in the caller's slot, the %Pace of pace.ll
}

; The 64 bytes before each buffer of the heap.
%Block = type {
  ptr,          ; 0: the next of all blocks
  ptr,          ; 1: the next free one of its size
  i64,          ; 2: the logarithm of its size
  i64           ; 3: 0 if this run has not used it, 1 if it has, and 2 while it is taken
}

declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare { i64, i1 } @llvm.umul.with.overflow.i64(i64, i64)
declare i64 @llvm.ctlz.i64(i64, i1)

; `memory` is null, or the caller's own 64-byte aligned room for the context and the arena.
define ptr @${prefix}_create(i32 %wanted, ptr %memory) #1 {
entry:
  %positive = icmp sgt i32 %wanted, 1
  %wide = zext i32 %wanted to i64
  %given = icmp ne ptr %memory, null
  %ours = xor i1 %given, true
  %several = and i1 %positive, %ours
  %threads = select i1 %several, i64 %wide, i64 1
  %end = getelementptr %Context, ptr null, i64 0, i32 14, i64 %threads
  %header = ptrtoint ptr %end to i64
  br i1 %given, label %prepare, label %obtain
obtain:
  %scratch = mul i64 %threads, $scratch_bytes
  %shared = add i64 %header, $arena_bytes
  %bytes = add i64 %shared, %scratch
  %fresh = call ptr @reserve(i64 %bytes)
  %missing = icmp eq ptr %fresh, null
  br i1 %missing, label %none, label %prepare
none:
  ret ptr null
prepare:
  %context = phi ptr [ %memory, %entry ], [ %fresh, %obtain ]
  %owned = phi ptr [ null, %entry ], [ %fresh, %obtain ]
  call void @llvm.memset.p0.i64(ptr %context, i8 0, i64 %header, i1 false)
  %arena = getelementptr i8, ptr %context, i64 %header
  store ptr %arena, ptr %context
  %threads_field = getelementptr %Context, ptr %context, i64 0, i32 1
  store i64 %threads, ptr %threads_field
  %owned_field = getelementptr %Context, ptr %context, i64 0, i32 6
  store ptr %owned, ptr %owned_field
  %monitor = getelementptr %Context, ptr %context, i64 0, i32 11
  call void @prepare_monitor(ptr %monitor)
  ret ptr %context
}

; The only room that the heap of a context in the caller's memory gets. It is 64-byte aligned.
define void @${prefix}_lend(ptr %context, ptr %memory, i64 %bytes) #1 {
  %start_field = getelementptr %Context, ptr %context, i64 0, i32 9, i64 0
  store ptr %memory, ptr %start_field
  %end = getelementptr i8, ptr %memory, i64 %bytes
  %end_field = getelementptr %Context, ptr %context, i64 0, i32 9, i64 2
  store ptr %end, ptr %end_field
  ret void
}

define internal i1 @is_lent(ptr %context) #1 {
  %owned_field = getelementptr %Context, ptr %context, i64 0, i32 6
  %owned = load ptr, ptr %owned_field
  %lent = icmp eq ptr %owned, null
  ret i1 %lent
}

; A new block for the heap, or null.
define internal ptr @obtain_block(ptr %context, i64 %size) #1 {
  %lent = call i1 @is_lent(ptr %context)
  br i1 %lent, label %cut, label %ask
ask:
  %fresh = call ptr @reserve(i64 %size)
  ret ptr %fresh
cut:
  %next_field = getelementptr %Context, ptr %context, i64 0, i32 9, i64 1
  %next = load ptr, ptr %next_field
  %end_field = getelementptr %Context, ptr %context, i64 0, i32 9, i64 2
  %end = load ptr, ptr %end_field
  %after = getelementptr i8, ptr %next, i64 %size
  %fits = icmp ule ptr %after, %end
  %following = select i1 %fits, ptr %after, ptr %next
  store ptr %following, ptr %next_field
  %block = select i1 %fits, ptr %next, ptr null
  ret ptr %block
}

define void @${prefix}_destroy(ptr %context) #1 {
entry:
  %absent = icmp eq ptr %context, null
  br i1 %absent, label %done, label %look
look:
  %lent = call i1 @is_lent(ptr %context)
  br i1 %lent, label %done, label %stop
stop:
  %quit = getelementptr %Context, ptr %context, i64 0, i32 7
  store atomic i64 1, ptr %quit seq_cst, align 8
  call void @wake(ptr %context)
  %working_field = getelementptr %Context, ptr %context, i64 0, i32 2
  %working = load i64, ptr %working_field
  %all = getelementptr %Context, ptr %context, i64 0, i32 5
  %first = load ptr, ptr %all
  br label %next_thread
next_thread:
  %number = phi i64 [ 1, %stop ], [ %following, %join ]
  %more = icmp slt i64 %number, %working
  br i1 %more, label %join, label %next_block
join:
  %handle_field = getelementptr %Context, ptr %context, i64 0, i32 14, i64 %number, i32 6
  %handle = load i64, ptr %handle_field
  call void @join_thread(i64 %handle)
  %following = add i64 %number, 1
  br label %next_thread
next_block:
  %block = phi ptr [ %first, %next_thread ], [ %later, %free_block ]
  %last = icmp eq ptr %block, null
  br i1 %last, label %free_context, label %free_block
free_block:
  %later = load ptr, ptr %block
  call void @unreserve(ptr %block, i64 0)
  br label %next_block
free_context:
  %owned_field = getelementptr %Context, ptr %context, i64 0, i32 6
  %owned = load ptr, ptr %owned_field
  call void @unreserve(ptr %owned, i64 0)
  br label %done
done:
  ret void
}

; Takes back every block, which covers the outputs of the last run and whatever a fault left. Returns the arena.
define internal ptr @begin_run(ptr %context) #1 {
entry:
  %pace = getelementptr %Context, ptr %context, i64 0, i32 14, i64 0, i32 8
  store i64 0, ptr %pace
  %all = getelementptr %Context, ptr %context, i64 0, i32 5
  %start_field = getelementptr %Context, ptr %context, i64 0, i32 9, i64 0
  %start = load ptr, ptr %start_field
  %next_field = getelementptr %Context, ptr %context, i64 0, i32 9, i64 1
  store ptr %start, ptr %next_field
  %first = load ptr, ptr %all
  %unused = icmp eq ptr %first, null
  br i1 %unused, label %done, label %clear
clear:
  %lists = getelementptr %Context, ptr %context, i64 0, i32 13
  call void @llvm.memset.p0.i64(ptr %lists, i8 0, i64 512, i1 false)
  %lent = call i1 @is_lent(ptr %context)
  br i1 %lent, label %forget, label %take
forget:  ; the room is cut anew, so that what a run needs does not depend on those before it
  store ptr null, ptr %all
  br label %done
take:
  %block = phi ptr [ %first, %clear ], [ %later, %take ]
  %buffer = getelementptr i8, ptr %block, i64 64
  call void @release(ptr %context, ptr %buffer)
  %state_field = getelementptr %Block, ptr %block, i64 0, i32 3
  store i64 0, ptr %state_field
  %later = load ptr, ptr %block
  %last = icmp eq ptr %later, null
  br i1 %last, label %done, label %take
done:
  %arena = load ptr, ptr %context
  ret ptr %arena
}

; The heap may keep twice what two runs in a row have needed, and 32 MB more. Past that, every free block goes back to
; the system: so one large run holds on to nothing, while runs that are all large soon stop allocating.
define internal void @end_run(ptr %context) #1 {
entry:
  %pace = getelementptr %Context, ptr %context, i64 0, i32 14, i64 0, i32 8
  %dealt_field = getelementptr %Context, ptr %context, i64 0, i32 10
  %dealt = load i64, ptr %dealt_field
  %own_field = getelementptr %Context, ptr %context, i64 0, i32 14, i64 0, i32 3
  %own = load i64, ptr %own_field
  %by_workers = sub i64 %dealt, %own
  call void @keep_pace(ptr %pace, i64 %by_workers)
  %all = getelementptr %Context, ptr %context, i64 0, i32 5
  %first = load ptr, ptr %all
  %unused = icmp eq ptr %first, null
  br i1 %unused, label %done, label %count
count:
  %counted = phi ptr [ %first, %entry ], [ %next, %count ]
  %held_so_far = phi i64 [ 0, %entry ], [ %held, %count ]
  %used_so_far = phi i64 [ 0, %entry ], [ %used, %count ]
  %counted_bytes = call i64 @block_bytes(ptr %counted)
  %counted_state_field = getelementptr %Block, ptr %counted, i64 0, i32 3
  %counted_state = load i64, ptr %counted_state_field
  %idle = icmp eq i64 %counted_state, 0
  %used_bytes = select i1 %idle, i64 0, i64 %counted_bytes
  %held = add i64 %held_so_far, %counted_bytes
  %used = add i64 %used_so_far, %used_bytes
  %next = load ptr, ptr %counted
  %all_counted = icmp eq ptr %next, null
  br i1 %all_counted, label %decide, label %count
decide:
  %before_field = getelementptr %Context, ptr %context, i64 0, i32 9, i64 3
  %before = load i64, ptr %before_field
  store i64 %used, ptr %before_field
  %shrank = icmp ult i64 %used, %before
  %needed = select i1 %shrank, i64 %used, i64 %before
  %twice = shl i64 %needed, 1
  %allowed = add i64 %twice, 33554432
  %modest = icmp ule i64 %held, %allowed
  %lent = call i1 @is_lent(ptr %context)
  %stays = or i1 %modest, %lent
  br i1 %stays, label %done, label %look
look:
  %link = phi ptr [ %all, %decide ], [ %block, %examine ], [ %link, %give_back ]
  %block = load ptr, ptr %link
  %last = icmp eq ptr %block, null
  br i1 %last, label %finish, label %examine
examine:
  %state_field = getelementptr %Block, ptr %block, i64 0, i32 3
  %state = load i64, ptr %state_field
  %is_output = icmp eq i64 %state, 2
  br i1 %is_output, label %look, label %give_back
give_back:  ; with its pages, if it has a megabyte or more
  %later = load ptr, ptr %block
  store ptr %later, ptr %link
  %bytes = call i64 @block_bytes(ptr %block)
  %pages = and i64 %bytes, -1048576
  call void @unreserve(ptr %block, i64 %pages)
  br label %look
finish:
  %lists = getelementptr %Context, ptr %context, i64 0, i32 13
  call void @llvm.memset.p0.i64(ptr %lists, i8 0, i64 512, i1 false)
  br label %done
done:
  ret void
}

define internal i64 @block_bytes(ptr %block) #1 {
  %class_field = getelementptr %Block, ptr %block, i64 0, i32 2
  %class = load i64, ptr %class_field
  %bytes = shl i64 1, %class
  ret i64 %bytes
}

; Blocks come in powers of two, and are kept for the next run. Null if there is not enough memory.
define internal ptr @allocate(ptr %context, i64 %bytes) #1 {
entry:
  %absurd = icmp ugt i64 %bytes, 70368744177664
  br i1 %absurd, label %none, label %look
none:
  ret ptr null
look:
  %below = add i64 %bytes, 127
  %zeros = call i64 @llvm.ctlz.i64(i64 %below, i1 false)
  %class = sub i64 64, %zeros
  %list = getelementptr %Context, ptr %context, i64 0, i32 13, i64 %class
  %kept = load ptr, ptr %list
  %empty = icmp eq ptr %kept, null
  br i1 %empty, label %obtain, label %reuse
reuse:
  %link = getelementptr %Block, ptr %kept, i64 0, i32 1
  %rest = load ptr, ptr %link
  store ptr %rest, ptr %list
  %reused_state = getelementptr %Block, ptr %kept, i64 0, i32 3
  store i64 2, ptr %reused_state
  %reused = getelementptr i8, ptr %kept, i64 64
  ret ptr %reused
obtain:
  %size = shl i64 1, %class
  %block = call ptr @obtain_block(ptr %context, i64 %size)
  %missing = icmp eq ptr %block, null
  br i1 %missing, label %none, label %record
record:
  %all = getelementptr %Context, ptr %context, i64 0, i32 5
  %others = load ptr, ptr %all
  store ptr %others, ptr %block
  store ptr %block, ptr %all
  %class_field = getelementptr %Block, ptr %block, i64 0, i32 2
  store i64 %class, ptr %class_field
  %state_field = getelementptr %Block, ptr %block, i64 0, i32 3
  store i64 2, ptr %state_field
  %buffer = getelementptr i8, ptr %block, i64 64
  ret ptr %buffer
}

; Each part ends with a gap, which the last can do without.
define internal ptr @allocate_for_each_thread(ptr %context, i64 %bytes, i64 %gap) #1 {
  %threads_field = getelementptr %Context, ptr %context, i64 0, i32 1
  %threads = load i64, ptr %threads_field
  %product = call { i64, i1 } @llvm.umul.with.overflow.i64(i64 %bytes, i64 %threads)
  %wrapped = extractvalue { i64, i1 } %product, 0
  %overflows = extractvalue { i64, i1 } %product, 1
  %needed = sub i64 %wrapped, %gap
  %total = select i1 %overflows, i64 -1, i64 %needed
  %buffer = call ptr @allocate(ptr %context, i64 %total)
  ret ptr %buffer
}

define internal void @release(ptr %context, ptr %buffer) #1 {
  %block = getelementptr i8, ptr %buffer, i64 -64
  %class_field = getelementptr %Block, ptr %block, i64 0, i32 2
  %class = load i64, ptr %class_field
  %list = getelementptr %Context, ptr %context, i64 0, i32 13, i64 %class
  %others = load ptr, ptr %list
  %link = getelementptr %Block, ptr %block, i64 0, i32 1
  store ptr %others, ptr %link
  store ptr %block, ptr %list
  %state_field = getelementptr %Block, ptr %block, i64 0, i32 3
  store i64 1, ptr %state_field
  ret void
}

define internal ptr @grow(ptr %context, ptr %buffer, i64 %used, i64 %bytes) #1 {
entry:
  %block = getelementptr i8, ptr %buffer, i64 -64
  %class_field = getelementptr %Block, ptr %block, i64 0, i32 2
  %class = load i64, ptr %class_field
  %size = shl i64 1, %class
  %room = sub i64 %size, 128
  %fits = icmp ule i64 %bytes, %room
  br i1 %fits, label %done, label %obtain
obtain:
  %larger = call ptr @allocate(ptr %context, i64 %bytes)
  %missing = icmp eq ptr %larger, null
  br i1 %missing, label %done, label %move
move:
  call void @llvm.memcpy.p0.p0.i64(ptr %larger, ptr %buffer, i64 %used, i1 false)
  call void @release(ptr %context, ptr %buffer)
  br label %done
done:
  %result = phi ptr [ %buffer, %entry ], [ null, %obtain ], [ %larger, %move ]
  ret ptr %result
}

define internal i32 @poll_caller(ptr %context) #1 {
  %field = getelementptr %Context, ptr %context, i64 0, i32 4
  %poll = load ptr, ptr %field
  %absent = icmp eq ptr %poll, null
  br i1 %absent, label %go_on, label %ask
ask:
  %answer = call i32 %poll()
  ret i32 %answer
go_on:
  ret i32 0
}
