; Calls a model from Python. Taking the arrays' addresses here, not through ctypes, saves about a microsecond for each.
; It uses only Python's stable ABI, and is saved with the model, so that loading generates no code.

declare i64 @PyList_Size(ptr)
declare ptr @PyList_GetItem(ptr, i64)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()

; `call` holds the run function, its four arguments, and where in an ndarray its data pointer is.
; `arrays` is a list of ndarrays, one for each buffer.
define i32 @call_model(ptr %call, ptr %arrays) {
entry:
  %fields = load [6 x ptr], ptr %call
  %run = extractvalue [6 x ptr] %fields, 0
  %context = extractvalue [6 x ptr] %fields, 1
  %weights = extractvalue [6 x ptr] %fields, 2
  %buffers = extractvalue [6 x ptr] %fields, 3
  %sizes = extractvalue [6 x ptr] %fields, 4
  %offset_field = extractvalue [6 x ptr] %fields, 5
  %data_offset = ptrtoint ptr %offset_field to i64
  %count = call i64 @PyList_Size(ptr %arrays)
  br label %next
next:
  %at = phi i64 [ 0, %entry ], [ %following, %fetch ]
  %more = icmp slt i64 %at, %count
  br i1 %more, label %fetch, label %go
fetch:
  %array = call ptr @PyList_GetItem(ptr %arrays, i64 %at)
  %data_field = getelementptr i8, ptr %array, i64 %data_offset
  %data = load ptr, ptr %data_field
  %slot = getelementptr ptr, ptr %buffers, i64 %at
  store ptr %data, ptr %slot
  %following = add i64 %at, 1
  br label %next
go:
  %thread = call ptr @PyEval_SaveThread()
  %status = call i32 %run(ptr %context, ptr %weights, ptr %buffers, ptr %sizes)
  call void @PyEval_RestoreThread(ptr %thread)
  ret i32 %status
}

; Lets Python handle its signals. If a handler raises, as for Ctrl-C, the run stops and ctypes passes the exception on.
define i32 @check_signals() {
  %state = call i32 @PyGILState_Ensure()
  %raised = call i32 @PyErr_CheckSignals()
  call void @PyGILState_Release(i32 %state)
  ret i32 %raised
}
