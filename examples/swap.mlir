// transpose(a) @ transpose(b) → transpose(b @ a)
pdl.pattern @swap_factors : benefit(1) {
  %a = pdl.operand
  %b = pdl.operand
  %left_type = pdl.type
  %right_type = pdl.type
  %type = pdl.type
  %flip = pdl.attribute = [1, 0]
  %accumulator = pdl.attribute
  %flip_a = pdl.operation "nn.transpose" (%a : !pdl.value) {"perm" = %flip} -> (%left_type : !pdl.type)
  %flip_b = pdl.operation "nn.transpose" (%b : !pdl.value) {"perm" = %flip} -> (%right_type : !pdl.type)
  %left = pdl.result 0 of %flip_a
  %right = pdl.result 0 of %flip_b
  %root = pdl.operation "nn.matmul" (%left, %right : !pdl.value, !pdl.value) {"accumulator" = %accumulator}
      -> (%type : !pdl.type)
  pdl.apply_native_constraint "has_one_use"(%left : !pdl.value)
  pdl.apply_native_constraint "has_one_use"(%right : !pdl.value)
  pdl.rewrite %root {
    %swapped = pdl.operation "nn.matmul" (%b, %a : !pdl.value, !pdl.value) {"accumulator" = %accumulator}
    %product = pdl.result 0 of %swapped
    %back = pdl.operation "nn.transpose" (%product : !pdl.value) {"perm" = %flip}
    pdl.replace %root with %back
  }
}
