; C's fmod, by long division in base 2, in which every step is exact. A GPU's `frem` rounds the quotient.
define internal FLOAT @NAME(FLOAT %a, FLOAT %b) alwaysinline {
entry:
  %dividend = call FLOAT @llvm.fabs(FLOAT %a)
  %divisor = call FLOAT @llvm.fabs(FLOAT %b)
  %is_finite = fcmp olt FLOAT %dividend, 0x7FF0000000000000
  %divides = fcmp ogt FLOAT %divisor, 0.0
  %is_defined = and i1 %is_finite, %divides
  br i1 %is_defined, label %grow, label %done
grow:
  %small = phi FLOAT [ %divisor, %entry ], [ %doubled, %grow ]
  %doubled = fadd FLOAT %small, %small
  %still_fits = fcmp ole FLOAT %doubled, %dividend
  br i1 %still_fits, label %grow, label %shrink
shrink:
  %step = phi FLOAT [ %small, %grow ], [ %halved, %shrink ]
  %rest = phi FLOAT [ %dividend, %grow ], [ %left, %shrink ]
  %fits = fcmp ole FLOAT %step, %rest
  %less = fsub FLOAT %rest, %step
  %left = select i1 %fits, FLOAT %less, FLOAT %rest
  %halved = fmul FLOAT %step, 0.5
  %again = fcmp ogt FLOAT %step, %divisor
  br i1 %again, label %shrink, label %done
done:
  %size = phi FLOAT [ 0x7FF8000000000000, %entry ], [ %left, %shrink ]
  %result = call FLOAT @llvm.copysign(FLOAT %size, FLOAT %a)
  ret FLOAT %result
}
