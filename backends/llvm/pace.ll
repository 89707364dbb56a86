; Whether a short run shares its launches at all. Moving a few kilobytes between distant cores, or waking one, can take
; longer than the work, and that changes while a program runs. So every 2,048 runs, both ways are timed.
; A run is short below 100 microseconds, from its first launch that could be shared.

%Pace = type {
  i64,          ; 0: when that launch began, or 0 before it
  i64,          ; 1: 1 while the caller works alone
  i64,          ; 2: how many runs have been timed
  [2 x i64],    ; 3: the least time of a recent run with help, and alone
  i64,          ; 4: how many tasks the workers had done after the last run
  i64           ; 5: how many more runs of this round they may miss
}

define internal i1 @wants_help(ptr %pace) #1 {
entry:
  %began = load i64, ptr %pace
  %alone_field = getelementptr %Pace, ptr %pace, i64 0, i32 1
  %alone = load i64, ptr %alone_field
  %helped = icmp eq i64 %alone, 0
  %first = icmp eq i64 %began, 0
  br i1 %first, label %start, label %later
start:
  %clock = call i64 @now()
  store i64 %clock, ptr %pace
  ret i1 %helped
later:
  br i1 %helped, label %help, label %look
look:  ; larger inputs can make a run long
  %now = call i64 @now()
  %taken = sub i64 %now, %began
  %short = icmp slt i64 %taken, 100000
  br i1 %short, label %go_on, label %help
go_on:
  ret i1 false
help:
  store i64 0, ptr %alone_field
  ret i1 true
}

; After each run. The runs 8 to 15 of a round time the present way, and 16 to 31 the other, which has to warm up.
; A worker can take longer to wake than that, so up to 256 runs that wanted help and got none are not counted.
define internal void @keep_pace(ptr %pace, i64 %by_workers) #1 {
entry:
  %began = load i64, ptr %pace
  %untimed = icmp eq i64 %began, 0
  br i1 %untimed, label %done, label %judge
judge:
  %alone_field = getelementptr %Pace, ptr %pace, i64 0, i32 1
  %alone = load i64, ptr %alone_field
  %seen_field = getelementptr %Pace, ptr %pace, i64 0, i32 4
  %seen = load i64, ptr %seen_field
  store i64 %by_workers, ptr %seen_field
  %patience_field = getelementptr %Pace, ptr %pace, i64 0, i32 5
  %patience = load i64, ptr %patience_field
  %wanted = icmp eq i64 %alone, 0
  %absent = icmp eq i64 %seen, %by_workers
  %let_down = and i1 %wanted, %absent
  %patient = icmp ne i64 %patience, 0
  %waits = and i1 %let_down, %patient
  br i1 %waits, label %wait, label %record
wait:
  %fewer = sub i64 %patience, 1
  store i64 %fewer, ptr %patience_field
  br label %done
record:
  %now = call i64 @now()
  %taken = sub i64 %now, %began
  %times = getelementptr %Pace, ptr %pace, i64 0, i32 3
  %least_field = getelementptr i64, ptr %times, i64 %alone
  %before = load i64, ptr %least_field
  %faster = icmp ult i64 %taken, %before
  %least = select i1 %faster, i64 %taken, i64 %before
  store i64 %least, ptr %least_field
  %runs_field = getelementptr %Pace, ptr %pace, i64 0, i32 2
  %earlier = load i64, ptr %runs_field
  %runs = add i64 %earlier, 1
  store i64 %runs, ptr %runs_field
  %turn = and i64 %runs, 2047
  switch i64 %turn, label %done [ i64 8, label %forget
                                  i64 16, label %try
                                  i64 32, label %decide ]
forget:
  store <2 x i64> <i64 -1, i64 -1>, ptr %times, align 8
  store i64 256, ptr %patience_field
  br label %done
try:
  %short = icmp ult i64 %least, 100000
  %other = xor i64 %alone, 1
  %tried = select i1 %short, i64 %other, i64 0
  store i64 %tried, ptr %alone_field
  br label %done
decide:  ; help must save a sixteenth, since a run that the workers miss is as fast as one alone
  %with_help = load i64, ptr %times
  %without_field = getelementptr i64, ptr %times, i64 1
  %without = load i64, ptr %without_field
  %margin = lshr i64 %without, 4
  %to_beat = sub i64 %without, %margin
  %wins = icmp ult i64 %to_beat, %with_help
  %chosen = zext i1 %wins to i64
  store i64 %chosen, ptr %alone_field
  br label %done
done:
  ret void
}
