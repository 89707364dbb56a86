; The pool of threads. Each thread has its own range of a launch's tasks, so from one kernel to the next it keeps the
; data that it wrote. One that finishes early takes tasks from the others, so nobody waits for a thread that is not running.

; Runs what is left of a slot's tasks, and says how many that was. A launch cannot end while a task of it is claimed,
; so the kernel is read after the claim.
define internal i64 @drain(ptr %slot, i64 %thread) #1 {
entry:
  br label %look
look:
  %count = phi i64 [ 0, %entry ], [ %more, %work ]
  %seen = load atomic i64, ptr %slot monotonic, align 8
  %seen_next = and i64 %seen, 4294967295
  %seen_end = lshr i64 %seen, 32
  %worth = icmp ult i64 %seen_next, %seen_end
  br i1 %worth, label %claim, label %done
claim:
  %range = atomicrmw add ptr %slot, i64 1 acquire, align 8
  %range_next = and i64 %range, 4294967295
  %range_end = lshr i64 %range, 32
  %claimed = icmp ult i64 %range_next, %range_end
  br i1 %claimed, label %work, label %done
work:
  %kernel_field = getelementptr %Slot, ptr %slot, i64 0, i32 1
  %kernel = load ptr, ptr %kernel_field
  %arguments_field = getelementptr %Slot, ptr %slot, i64 0, i32 2
  %arguments = load ptr, ptr %arguments_field
  call void %kernel(i64 %range_next, ptr %arguments, i64 %thread)
  %more = add i64 %count, 1
  br label %look
done:
  ret i64 %count
}

; Drains every slot, starting with its own. Each count is published before the next slot is looked at.
define internal void @take_part(ptr %context, i64 %number) #1 {
entry:
  %threads_field = getelementptr %Context, ptr %context, i64 0, i32 1
  %threads = load i64, ptr %threads_field
  %done_field = getelementptr %Context, ptr %context, i64 0, i32 14, i64 %number, i32 3
  br label %visit
visit:
  %at = phi i64 [ %number, %entry ], [ %following, %move_on ]
  %slot = getelementptr %Context, ptr %context, i64 0, i32 14, i64 %at
  %count = call i64 @drain(ptr %slot, i64 %number)
  %idle = icmp eq i64 %count, 0
  br i1 %idle, label %move_on, label %publish
publish:
  %before = load atomic i64, ptr %done_field monotonic, align 8
  %after = add i64 %before, %count
  store atomic i64 %after, ptr %done_field release, align 8
  br label %move_on
move_on:
  %past = add i64 %at, 1
  %wraps = icmp eq i64 %past, %threads
  %following = select i1 %wraps, i64 0, i64 %past
  %round = icmp eq i64 %following, %number
  br i1 %round, label %done, label %visit
done:
  ret void
}

define internal void @wake(ptr %context) #1 {
  %monitor = getelementptr %Context, ptr %context, i64 0, i32 11
  %asleep = getelementptr %Context, ptr %context, i64 0, i32 8
  call void @enter_monitor(ptr %monitor)
  store atomic i64 0, ptr %asleep monotonic, align 8
  call void @signal_all(ptr %monitor)
  call void @leave_monitor(ptr %monitor)
  ret void
}

; Spins for a millisecond after its last task, giving way now and then to whatever else wants the core, and then sleeps.
; A launch that misses a worker as it falls asleep loses only its help: the next one wakes it.
define internal ptr @worker(ptr %slot) #1 {
entry:
  %context_field = getelementptr %Slot, ptr %slot, i64 0, i32 4
  %context = load ptr, ptr %context_field
  %number_field = getelementptr %Slot, ptr %slot, i64 0, i32 5
  %number = load i64, ptr %number_field
  %quit = getelementptr %Context, ptr %context, i64 0, i32 7
  br label %spin
spin:
  %spins = phi i64 [ 0, %entry ], [ 0, %work ], [ %more, %wait ], [ %more, %time ], [ 0, %awake ]
  %since = phi i64 [ 0, %entry ], [ 0, %work ], [ %since, %wait ], [ %start, %time ], [ 0, %awake ]
  %range = load atomic i64, ptr %slot monotonic, align 8
  %range_next = and i64 %range, 4294967295
  %range_end = lshr i64 %range, 32
  %has = icmp ult i64 %range_next, %range_end
  br i1 %has, label %work, label %wait
work:
  call void @take_part(ptr %context, i64 %number)
  br label %spin
wait:
  $pause
  %more = add i64 %spins, 1
  %phase = and i64 %more, 1023
  %pausing = icmp eq i64 %phase, 0
  br i1 %pausing, label %give_way, label %spin
give_way:
  %ending = load atomic i64, ptr %quit acquire, align 8
  %ends = icmp ne i64 %ending, 0
  br i1 %ends, label %done, label %time
time:
  call void @yield_core()
  %now = call i64 @now()
  %first = icmp eq i64 %since, 0
  %start = select i1 %first, i64 %now, i64 %since
  %waited = sub i64 %now, %start
  %tired = icmp sgt i64 %waited, 1000000
  br i1 %tired, label %lie_down, label %spin
lie_down:
  %monitor = getelementptr %Context, ptr %context, i64 0, i32 11
  call void @enter_monitor(ptr %monitor)
  %still = load atomic i64, ptr %quit acquire, align 8
  %stays = icmp eq i64 %still, 0
  br i1 %stays, label %sleep, label %awake
sleep:
  %asleep = getelementptr %Context, ptr %context, i64 0, i32 8
  store atomic i64 1, ptr %asleep seq_cst, align 8
  call void @await_signal(ptr %monitor)
  br label %awake
awake:
  call void @leave_monitor(ptr %monitor)
  br label %spin
done:
  ret ptr null
}

; Starts as many workers as the system allows. The tasks of any that it refuses are taken by the others.
define internal void @start_workers(ptr %context, i64 %threads) #1 {
entry:
  br label %next
next:
  %number = phi i64 [ 1, %entry ], [ %following, %start ]
  %more = icmp slt i64 %number, %threads
  br i1 %more, label %start, label %done
start:
  %slot = getelementptr %Context, ptr %context, i64 0, i32 14, i64 %number
  %context_field = getelementptr %Slot, ptr %slot, i64 0, i32 4
  store ptr %context, ptr %context_field
  %number_field = getelementptr %Slot, ptr %slot, i64 0, i32 5
  store i64 %number, ptr %number_field
  %handle = getelementptr %Slot, ptr %slot, i64 0, i32 6
  %started = call i1 @start_thread(ptr %handle, ptr @worker, ptr %slot)
  %following = add i64 %number, 1
  br i1 %started, label %next, label %done
done:
  %working = getelementptr %Context, ptr %context, i64 0, i32 2
  store i64 %number, ptr %working
  ret void
}

define internal void @share_out(ptr %context, ptr %kernel, ptr %arguments, i64 %tasks, i64 %threads) #1 {
entry:
  %working_field = getelementptr %Context, ptr %context, i64 0, i32 2
  %working = load i64, ptr %working_field
  %unstarted = icmp eq i64 %working, 0
  br i1 %unstarted, label %start, label %prepare
start:
  call void @start_workers(ptr %context, i64 %threads)
  br label %prepare
prepare:
  %rounding = sub i64 %threads, 1
  br label %deal
deal:  ; from the last thread down; task 0 is the caller's, with no claim
  %above = phi i64 [ %threads, %prepare ], [ %number, %dealt ]
  %end = phi i64 [ %tasks, %prepare ], [ %share, %dealt ]
  %number = sub i64 %above, 1
  %scaled = mul i64 %number, %tasks
  %raised = add i64 %scaled, %rounding
  %share = udiv i64 %raised, %threads
  %is_caller = icmp eq i64 %number, 0
  %first = select i1 %is_caller, i64 1, i64 %share
  %some = icmp ult i64 %first, %end
  br i1 %some, label %give, label %dealt
give:
  %slot = getelementptr %Context, ptr %context, i64 0, i32 14, i64 %number
  %kernel_field = getelementptr %Slot, ptr %slot, i64 0, i32 1
  store ptr %kernel, ptr %kernel_field
  %arguments_field = getelementptr %Slot, ptr %slot, i64 0, i32 2
  store ptr %arguments, ptr %arguments_field
  %high = shl i64 %end, 32
  %range = or i64 %high, %first
  store atomic i64 %range, ptr %slot release, align 8
  br label %dealt
dealt:
  br i1 %is_caller, label %rouse, label %deal
rouse:
  %asleep_field = getelementptr %Context, ptr %context, i64 0, i32 8
  %asleep = load atomic i64, ptr %asleep_field monotonic, align 8
  %sleeping = icmp ne i64 %asleep, 0
  br i1 %sleeping, label %wake, label %work
wake:
  call void @wake(ptr %context)
  br label %work
work:
  call void %kernel(i64 0, ptr %arguments, i64 0)
  call void @take_part(ptr %context, i64 0)
  %dealt_field = getelementptr %Context, ptr %context, i64 0, i32 10
  %earlier = load i64, ptr %dealt_field
  %others = sub i64 %tasks, 1
  %expected = add i64 %earlier, %others
  store i64 %expected, ptr %dealt_field
  br label %count
count:
  %spins = phi i64 [ 0, %work ], [ %spins, %count ], [ %more, %wait ], [ %more, %give_way ]
  %at = phi i64 [ 0, %work ], [ %next, %count ], [ 0, %wait ], [ 0, %give_way ]
  %sum = phi i64 [ 0, %work ], [ %total, %count ], [ 0, %wait ], [ 0, %give_way ]
  %done_field = getelementptr %Context, ptr %context, i64 0, i32 14, i64 %at, i32 3
  %finished = load atomic i64, ptr %done_field acquire, align 8
  %total = add i64 %sum, %finished
  %next = add i64 %at, 1
  %counted = icmp eq i64 %next, %threads
  br i1 %counted, label %compare, label %count
compare:
  %complete = icmp eq i64 %total, %expected
  br i1 %complete, label %done, label %wait
wait:
  $pause
  %more = add i64 %spins, 1
  %phase = and i64 %more, 1023
  %long = icmp eq i64 %phase, 0
  br i1 %long, label %give_way, label %count
give_way:
  call void @yield_core()
  br label %count
done:
  ret void
}

define internal void @launch(ptr %context, ptr %kernel, ptr %arguments, i64 %tasks, i64 %index) #1 {
entry:
  %profile_field = getelementptr %Context, ptr %context, i64 0, i32 3
  %profile = load ptr, ptr %profile_field
  %timed = icmp ne ptr %profile, null
  br i1 %timed, label %start_clock, label %choose
start_clock:
  %clock = call i64 @now()
  br label %choose
choose:
  %began = phi i64 [ 0, %entry ], [ %clock, %start_clock ]
  %threads_field = getelementptr %Context, ptr %context, i64 0, i32 1
  %threads = load i64, ptr %threads_field
  %has_help = icmp sgt i64 %threads, 1
  %needs_help = icmp sgt i64 %tasks, 1
  %together = and i1 %has_help, %needs_help
  br i1 %together, label %ask, label %alone
ask:
  %pace = getelementptr %Context, ptr %context, i64 0, i32 14, i64 0, i32 8
  %wanted = call i1 @wants_help(ptr %pace)
  br i1 %wanted, label %share, label %alone
share:
  call void @share_out(ptr %context, ptr %kernel, ptr %arguments, i64 %tasks, i64 %threads)
  br label %finished
alone:
  %task = phi i64 [ 0, %choose ], [ 0, %ask ], [ %next, %work ]
  %more = icmp slt i64 %task, %tasks
  br i1 %more, label %work, label %finished
work:
  call void %kernel(i64 %task, ptr %arguments, i64 0)
  %next = add i64 %task, 1
  br label %alone
finished:
  br i1 %timed, label %stop_clock, label %done
stop_clock:
  %ended = call i64 @now()
  %taken = sub i64 %ended, %began
  %row = getelementptr [2 x i64], ptr %profile, i64 %index
  %sums = load <2 x i64>, ptr %row, align 8
  %gain = insertelement <2 x i64> <i64 0, i64 1>, i64 %taken, i64 0
  %new_sums = add <2 x i64> %sums, %gain
  store <2 x i64> %new_sums, ptr %row, align 8
  br label %done
done:
  ret void
}
