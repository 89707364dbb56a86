; What a run overwrites in its caches, kept until the next run so that the caller can put it back.
; The entries are buffers of the heap in runtime.ll, and the context has the last of them.

%Entry = type {
  ptr,          ; 0: the entry before, or null
  ptr,          ; 1: where the bytes were
  i64,          ; 2: how many there are
  [0 x i8]      ; 3: the bytes
}

define internal void @clear_journal(ptr %context) #1 {
entry:
  %journal = getelementptr %Context, ptr %context, i64 0, i32 9, i64 4
  store ptr null, ptr %journal
  ret void
}

; Gives null if there is no memory.
define internal ptr @save(ptr %context, ptr %cache, i64 %start, i64 %bytes) #1 {
entry:
  %nothing = icmp slt i64 %bytes, 1
  br i1 %nothing, label %skip, label %obtain
skip:
  ret ptr %context
obtain:
  %whole = add i64 %bytes, 24
  %new = call ptr @allocate(ptr %context, i64 %whole)
  %missing = icmp eq ptr %new, null
  br i1 %missing, label %done, label %record
record:
  %journal = getelementptr %Context, ptr %context, i64 0, i32 9, i64 4
  %earlier = load ptr, ptr %journal
  store ptr %earlier, ptr %new
  store ptr %new, ptr %journal
  %place = getelementptr i8, ptr %cache, i64 %start
  %place_field = getelementptr %Entry, ptr %new, i64 0, i32 1
  store ptr %place, ptr %place_field
  %bytes_field = getelementptr %Entry, ptr %new, i64 0, i32 2
  store i64 %bytes, ptr %bytes_field
  %copy = getelementptr %Entry, ptr %new, i64 0, i32 3
  call void @llvm.memcpy.p0.p0.i64(ptr %copy, ptr %place, i64 %bytes, i1 false)
  br label %done
done:
  ret ptr %new
}

define void @${prefix}_roll_back(ptr %context) #1 {
entry:
  %journal = getelementptr %Context, ptr %context, i64 0, i32 9, i64 4
  br label %look
look:
  %last = load ptr, ptr %journal
  %empty = icmp eq ptr %last, null
  br i1 %empty, label %done, label %restore
restore:
  %place_field = getelementptr %Entry, ptr %last, i64 0, i32 1
  %place = load ptr, ptr %place_field
  %bytes_field = getelementptr %Entry, ptr %last, i64 0, i32 2
  %bytes = load i64, ptr %bytes_field
  %copy = getelementptr %Entry, ptr %last, i64 0, i32 3
  call void @llvm.memcpy.p0.p0.i64(ptr %place, ptr %copy, i64 %bytes, i1 false)
  %earlier = load ptr, ptr %last
  store ptr %earlier, ptr %journal
  br label %look
done:
  ret void
}
