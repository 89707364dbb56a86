; Calls a model from Python. Taking the arrays' addresses here, not through ctypes, saves about a microsecond for each.
; It uses only Python's stable ABI, and is saved with the model, so that loading generates no code.

declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyObject_GetAttr(ptr, ptr)
declare ptr @PyObject_CallNoArgs(ptr)
declare ptr @PyObject_CallObject(ptr, ptr)
declare i64 @PyLong_AsSsize_t(ptr)
declare ptr @PyLong_AsVoidPtr(ptr)
declare i64 @PyTuple_Size(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare i64 @PyDict_Size(ptr)
declare ptr @PyDict_GetItem(ptr, ptr)
declare ptr @PyList_New(i64)
declare i64 @PyList_Size(ptr)
declare ptr @PyList_GetItem(ptr, i64)
declare ptr @PyList_GetSlice(ptr, i64, i64)
declare i32 @PyList_SetItem(ptr, i64, ptr)
declare i32 @PyList_Append(ptr, ptr)
declare void @PyErr_Clear()
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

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

; The first fields of an ndarray, from the last word of Python's header on. numpy's ABI fixes them.
%Array = type { ptr, ptr, i32, ptr, ptr, ptr, ptr, i32 }  ; class, data, rank, shape, strides, base, dtype, flags

; Whether the object is a contiguous, aligned array with the class, the dtype and the shape of the example.
define internal i1 @is_like(ptr %object, ptr %example, i64 %header) {
entry:
  %given = getelementptr i8, ptr %object, i64 %header
  %wanted = getelementptr i8, ptr %example, i64 %header
  %class = load ptr, ptr %given
  %model = load %Array, ptr %wanted
  %wanted_class = extractvalue %Array %model, 0
  %is_array = icmp eq ptr %class, %wanted_class
  br i1 %is_array, label %fields, label %unlike
fields:
  %array = load %Array, ptr %given
  %rank = extractvalue %Array %array, 2
  %shape = extractvalue %Array %array, 3
  %dtype = extractvalue %Array %array, 6
  %flags = extractvalue %Array %array, 7
  %wanted_rank = extractvalue %Array %model, 2
  %wanted_shape = extractvalue %Array %model, 3
  %wanted_dtype = extractvalue %Array %model, 6
  %layout = and i32 %flags, 257
  %is_dense = icmp eq i32 %layout, 257
  %has_rank = icmp eq i32 %rank, %wanted_rank
  %has_dtype = icmp eq ptr %dtype, %wanted_dtype
  %is_typed = and i1 %has_rank, %has_dtype
  %fits = and i1 %is_dense, %is_typed
  br i1 %fits, label %next, label %unlike
next:
  %axis = phi i32 [ 0, %fields ], [ %following, %compare ]
  %more = icmp slt i32 %axis, %rank
  br i1 %more, label %compare, label %like
compare:
  %size_field = getelementptr i64, ptr %shape, i32 %axis
  %size = load i64, ptr %size_field
  %wanted_field = getelementptr i64, ptr %wanted_shape, i32 %axis
  %wanted_size = load i64, ptr %wanted_field
  %same = icmp eq i64 %size, %wanted_size
  %following = add i32 %axis, 1
  br i1 %same, label %next, label %unlike
like:
  ret i1 true
unlike:
  ret i1 false
}

; Fills the list with the inputs, and then with new outputs. False if an input is not the usual one, or memory runs out.
define internal i1 @gather(ptr %plan, ptr %inputs, i64 %count, ptr %arrays) {
entry:
  %operands = call ptr @PyTuple_GetItem(ptr %plan, i64 1)
  %header_object = call ptr @PyTuple_GetItem(ptr %plan, i64 3)
  %header = call i64 @PyLong_AsSsize_t(ptr %header_object)
  %total = call i64 @PyTuple_Size(ptr %operands)
  br label %next
next:
  %at = phi i64 [ 0, %entry ], [ %following, %keep ]
  %more = icmp slt i64 %at, %total
  br i1 %more, label %fetch, label %done
fetch:
  %pair = call ptr @PyTuple_GetItem(ptr %operands, i64 %at)
  %first = call ptr @PyTuple_GetItem(ptr %pair, i64 0)
  %second = call ptr @PyTuple_GetItem(ptr %pair, i64 1)
  %is_input = icmp slt i64 %at, %count
  br i1 %is_input, label %look_up, label %make
look_up:
  %given = call ptr @PyDict_GetItem(ptr %inputs, ptr %first)
  %absent = icmp eq ptr %given, null
  br i1 %absent, label %refuse, label %check
check:
  %fits = call i1 @is_like(ptr %given, ptr %second, i64 %header)
  br i1 %fits, label %hold, label %refuse
hold:
  call void @Py_IncRef(ptr %given)
  br label %keep
make:
  %made = call ptr @PyObject_CallObject(ptr %first, ptr %second)
  %failed = icmp eq ptr %made, null
  br i1 %failed, label %refuse, label %keep
keep:
  %array = phi ptr [ %given, %hold ], [ %made, %make ]
  call i32 @PyList_SetItem(ptr %arrays, i64 %at, ptr %array)
  %following = add i64 %at, 1
  br label %next
done:
  ret i1 true
refuse:
  ret i1 false
}

; Gives the run the values of the inputs' open sizes.
define internal void @set_sizes(ptr %plan, ptr %call) {
entry:
  %values = call ptr @PyTuple_GetItem(ptr %plan, i64 7)
  %count = call i64 @PyTuple_Size(ptr %values)
  %sizes_field = getelementptr ptr, ptr %call, i64 4
  %sizes = load ptr, ptr %sizes_field
  br label %next
next:
  %at = phi i64 [ 0, %entry ], [ %following, %set ]
  %more = icmp slt i64 %at, %count
  br i1 %more, label %set, label %done
set:
  %object = call ptr @PyTuple_GetItem(ptr %values, i64 %at)
  %size = call i64 @PyLong_AsSsize_t(ptr %object)
  %slot = getelementptr i64, ptr %sizes, i64 %at
  store i64 %size, ptr %slot
  %following = add i64 %at, 1
  br label %next
done:
  ret void
}

; A run leaves an output of open size in the context's own memory, and its address in the table of buffers.
define internal void @copy_outputs(ptr %plan, ptr %call, ptr %arrays) {
entry:
  %copies = call ptr @PyTuple_GetItem(ptr %plan, i64 8)
  %count = call i64 @PyTuple_Size(ptr %copies)
  %fields = load [6 x ptr], ptr %call
  %buffers = extractvalue [6 x ptr] %fields, 3
  %offset_field = extractvalue [6 x ptr] %fields, 5
  %data_offset = ptrtoint ptr %offset_field to i64
  br label %next
next:
  %at = phi i64 [ 0, %entry ], [ %following, %copy ]
  %more = icmp slt i64 %at, %count
  br i1 %more, label %copy, label %done
copy:
  %pair = call ptr @PyTuple_GetItem(ptr %copies, i64 %at)
  %position_object = call ptr @PyTuple_GetItem(ptr %pair, i64 0)
  %position = call i64 @PyLong_AsSsize_t(ptr %position_object)
  %bytes_object = call ptr @PyTuple_GetItem(ptr %pair, i64 1)
  %bytes = call i64 @PyLong_AsSsize_t(ptr %bytes_object)
  %array = call ptr @PyList_GetItem(ptr %arrays, i64 %position)
  %data_field = getelementptr i8, ptr %array, i64 %data_offset
  %data = load ptr, ptr %data_field
  %slot = getelementptr ptr, ptr %buffers, i64 %position
  %result = load ptr, ptr %slot
  call void @llvm.memcpy.p0.p0.i64(ptr %data, ptr %result, i64 %bytes, i1 false)
  %following = add i64 %at, 1
  br label %next
done:
  ret void
}

; A whole call of a small model, as a built-in function of Python. runtime/shortcut.py makes the tuple `plan`.
; For anything unusual, a fault too, it gives None, and the caller's own way then deals with that.
define ptr @take_shortcut(ptr %plan, ptr %inputs) {
entry:
  %operands = call ptr @PyTuple_GetItem(ptr %plan, i64 1)
  %total = call i64 @PyTuple_Size(ptr %operands)
  %count_object = call ptr @PyTuple_GetItem(ptr %plan, i64 2)
  %count = call i64 @PyLong_AsSsize_t(ptr %count_object)
  %given = call i64 @PyDict_Size(ptr %inputs)
  %arrays = call ptr @PyList_New(i64 %total)
  %has_list = icmp ne ptr %arrays, null
  %has_count = icmp eq i64 %given, %count
  %may_fit = and i1 %has_list, %has_count
  br i1 %may_fit, label %fill, label %decline
fill:
  %filled = call i1 @gather(ptr %plan, ptr %inputs, i64 %count, ptr %arrays)
  br i1 %filled, label %claim, label %decline
claim:
  %pop = call ptr @PyTuple_GetItem(ptr %plan, i64 5)
  %context = call ptr @PyObject_CallNoArgs(ptr %pop)
  %busy = icmp eq ptr %context, null
  br i1 %busy, label %decline, label %go
go:
  %name = call ptr @PyTuple_GetItem(ptr %plan, i64 6)
  %address = call ptr @PyObject_GetAttr(ptr %context, ptr %name)
  %call = call ptr @PyLong_AsVoidPtr(ptr %address)
  call void @Py_DecRef(ptr %address)
  call void @set_sizes(ptr %plan, ptr %call)
  %status = call i32 @call_model(ptr %call, ptr %arrays)
  %ran = icmp eq i32 %status, 0
  br i1 %ran, label %collect, label %release
collect:
  call void @copy_outputs(ptr %plan, ptr %call, ptr %arrays)
  br label %release
release:
  %idle = call ptr @PyTuple_GetItem(ptr %plan, i64 4)
  call i32 @PyList_Append(ptr %idle, ptr %context)
  call void @Py_DecRef(ptr %context)
  switch i32 %status, label %decline [ i32 0, label %succeed
                                       i32 1, label %done ]  ; interrupted, and the handler's exception stands
succeed:
  %outputs = call ptr @PyList_GetSlice(ptr %arrays, i64 %count, i64 %total)
  br label %done
decline:
  call void @PyErr_Clear()
  %none = call ptr @PyTuple_GetItem(ptr %plan, i64 0)
  call void @Py_IncRef(ptr %none)
  br label %done
done:
  %result = phi ptr [ null, %release ], [ %outputs, %succeed ], [ %none, %decline ]
  call void @Py_DecRef(ptr %arrays)
  ret ptr %result
}
