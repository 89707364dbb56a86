; What the runtime needs of Linux and macOS. windows.ll defines the same functions.
; A monitor is 256 bytes: a mutex, and then a condition.

declare i32 @posix_memalign(ptr, i64, i64)
declare void @free(ptr)
declare i32 @madvise(ptr, i64, i32)
declare i32 @clock_gettime(i32, ptr)
declare i32 @sched_yield()
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)

; Aligned to 128 bytes, or null if there is not enough memory. On Linux, a large block asks for huge pages.
define internal ptr @reserve(i64 %bytes) #1 {
  %place = alloca ptr
  %megabyte = icmp uge i64 %bytes, 1048576
  %large = and i1 %megabyte, $has_huge_pages
  %raised = add i64 %bytes, 2097151
  %pages = and i64 %raised, -2097152
  %size = select i1 %large, i64 %pages, i64 %bytes
  %alignment = select i1 %large, i64 2097152, i64 128
  %status = call i32 @posix_memalign(ptr %place, i64 %alignment, i64 %size)
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %none, label %found
none:
  ret ptr null
found:
  %memory = load ptr, ptr %place
  br i1 %large, label %advise, label %done
advise:
  call i32 @madvise(ptr %memory, i64 %size, i32 14)  ; MADV_HUGEPAGE
  br label %done
done:
  ret ptr %memory
}

; Linux's `free` alone may keep the pages of a large block, so the first `unwanted` bytes get MADV_DONTNEED.
define internal void @unreserve(ptr %memory, i64 %unwanted) #1 {
  %some = icmp ne i64 %unwanted, 0
  %drops = and i1 %some, $has_huge_pages
  br i1 %drops, label %drop, label %done
drop:
  call i32 @madvise(ptr %memory, i64 %unwanted, i32 4)
  br label %done
done:
  call void @free(ptr %memory)
  ret void
}

; In nanoseconds.
define internal i64 @now() #1 {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 $monotonic_clock, ptr %time)
  %seconds = load i64, ptr %time
  %second_field = getelementptr i64, ptr %time, i64 1
  %fraction = load i64, ptr %second_field
  %whole = mul i64 %seconds, 1000000000
  %nanoseconds = add i64 %whole, %fraction
  ret i64 %nanoseconds
}

define internal void @yield_core() #1 {
  call i32 @sched_yield()
  ret void
}

define internal i1 @start_thread(ptr %handle, ptr %function, ptr %argument) #1 {
  %status = call i32 @pthread_create(ptr %handle, ptr null, ptr %function, ptr %argument)
  %started = icmp eq i32 %status, 0
  ret i1 %started
}

define internal void @join_thread(i64 %handle) #1 {
  call i32 @pthread_join(i64 %handle, ptr null)
  ret void
}

define internal void @prepare_monitor(ptr %monitor) #1 {
  %condition = getelementptr i8, ptr %monitor, i64 128
  call i32 @pthread_mutex_init(ptr %monitor, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  ret void
}

define internal void @enter_monitor(ptr %monitor) #1 {
  call i32 @pthread_mutex_lock(ptr %monitor)
  ret void
}

define internal void @leave_monitor(ptr %monitor) #1 {
  call i32 @pthread_mutex_unlock(ptr %monitor)
  ret void
}

define internal void @await_signal(ptr %monitor) #1 {
  %condition = getelementptr i8, ptr %monitor, i64 128
  call i32 @pthread_cond_wait(ptr %condition, ptr %monitor)
  ret void
}

define internal void @signal_all(ptr %monitor) #1 {
  %condition = getelementptr i8, ptr %monitor, i64 128
  call i32 @pthread_cond_broadcast(ptr %condition)
  ret void
}
