; What the runtime needs of Windows, from kernel32 and the Universal C Runtime. posix.ll describes these functions.
; A monitor is a slim lock, and then a condition variable.

declare ptr @_aligned_malloc(i64, i64)
declare void @_aligned_free(ptr)
declare i32 @QueryPerformanceCounter(ptr)
declare i32 @QueryPerformanceFrequency(ptr)
declare i32 @SwitchToThread()
declare i64 @_beginthreadex(ptr, i32, ptr, ptr, i32, ptr)
declare i32 @WaitForSingleObject(i64, i32)
declare i32 @CloseHandle(i64)
declare void @AcquireSRWLockExclusive(ptr)
declare void @ReleaseSRWLockExclusive(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare void @WakeAllConditionVariable(ptr)

define internal ptr @reserve(i64 %bytes) #1 {
  %memory = call ptr @_aligned_malloc(i64 %bytes, i64 128)
  ret ptr %memory
}

; The heap returns a large block's pages by itself.
define internal void @unreserve(ptr %memory, i64 %unwanted) #1 {
  call void @_aligned_free(ptr %memory)
  ret void
}

; Whole seconds are scaled apart from the rest, or the product would overflow after a quarter of an hour.
define internal i64 @now() #1 {
  %place = alloca i64
  call i32 @QueryPerformanceFrequency(ptr %place)
  %rate = load i64, ptr %place
  call i32 @QueryPerformanceCounter(ptr %place)
  %ticks = load i64, ptr %place
  %seconds = udiv i64 %ticks, %rate
  %rest = urem i64 %ticks, %rate
  %scaled = mul i64 %rest, 1000000000
  %fraction = udiv i64 %scaled, %rate
  %whole = mul i64 %seconds, 1000000000
  %nanoseconds = add i64 %whole, %fraction
  ret i64 %nanoseconds
}

define internal void @yield_core() #1 {
  call i32 @SwitchToThread()
  ret void
}

define internal i1 @start_thread(ptr %handle, ptr %function, ptr %argument) #1 {
  %thread = call i64 @_beginthreadex(ptr null, i32 0, ptr %function, ptr %argument, i32 0, ptr null)
  store i64 %thread, ptr %handle
  %started = icmp ne i64 %thread, 0
  ret i1 %started
}

define internal void @join_thread(i64 %handle) #1 {
  call i32 @WaitForSingleObject(i64 %handle, i32 -1)  ; INFINITE
  call i32 @CloseHandle(i64 %handle)
  ret void
}

; Both start as zeros.
define internal void @prepare_monitor(ptr %monitor) #1 {
  store [2 x ptr] zeroinitializer, ptr %monitor
  ret void
}

define internal void @enter_monitor(ptr %monitor) #1 {
  call void @AcquireSRWLockExclusive(ptr %monitor)
  ret void
}

define internal void @leave_monitor(ptr %monitor) #1 {
  call void @ReleaseSRWLockExclusive(ptr %monitor)
  ret void
}

define internal void @await_signal(ptr %monitor) #1 {
  %condition = getelementptr ptr, ptr %monitor, i64 1
  call i32 @SleepConditionVariableSRW(ptr %condition, ptr %monitor, i32 -1, i32 0)
  ret void
}

define internal void @signal_all(ptr %monitor) #1 {
  %condition = getelementptr ptr, ptr %monitor, i64 1
  call void @WakeAllConditionVariable(ptr %condition)
  ret void
}
