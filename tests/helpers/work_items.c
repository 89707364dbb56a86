/* Runs a CUDA kernel's LLVM IR on the CPU: a fibre for each work-item, and NVVM's intrinsics as the PTX ISA defines them.

   It is also the libcuda.so.1 that cuda-bindings finds, and hands every look-up of a function to simulated_cuda.py. */

#undef _FORTIFY_SOURCE /* which forbids a jump to another stack */
#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { WARP = 32, MOST_ITEMS = 1024, STACK_BYTES = 1 << 18, MOST_REGISTERS = 10 };

void *(*look_up)(const char *name);

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    *function = look_up(name);
    if (status) *status = *function ? 0 : 1;
    return 0;
}

typedef struct { int arrived, round; } Meeting;
typedef struct {
    jmp_buf place;
    int has_stack, is_done, round;
    Meeting *awaited;
    uint32_t registers[MOST_REGISTERS];
} Item;

static Item items[MOST_ITEMS];
static Meeting whole_group, warps[MOST_ITEMS / WARP];
static jmp_buf scheduler;
static void (*kernel)(void *);
static void *arguments;
static int group, item, group_size;

static void pause_item(void) {
    if (!_setjmp(items[item].place)) _longjmp(scheduler, 1);
}

static void item_main(void) {
    for (;;) {
        kernel(arguments);
        items[item].is_done = 1;
        pause_item();
    }
}

static void resume_item(void) {
    ucontext_t fresh;
    if (_setjmp(scheduler)) return;
    if (items[item].has_stack) _longjmp(items[item].place, 1);
    items[item].has_stack = 1;
    getcontext(&fresh);
    fresh.uc_stack = (stack_t){.ss_sp = malloc(STACK_BYTES), .ss_size = STACK_BYTES};
    makecontext(&fresh, item_main, 0);
    setcontext(&fresh);
}

static void meet(Meeting *meeting, int count) {
    items[item].awaited = meeting, items[item].round = meeting->round;
    if (++meeting->arrived == count) meeting->arrived = 0, meeting->round++;
    pause_item();
}

static int run_warp(int first) {
    int steps = 0, before;
    do {
        before = steps;
        for (item = first; item < first + WARP && item < group_size; item++) {
            Item *own = &items[item];
            if (!own->is_done && (!own->awaited || own->awaited->round != own->round)) resume_item(), steps++;
        }
    } while (steps > before);
    return steps;
}

/* Each warp runs as far as it can, in an order that changes from group to group, so that a missing barrier shows.
   Gives 0 if some items wait for others that never come. */
int launch(void (*entry)(void *), void *values, int groups, int size, int items_meet) {
    int count = (size + WARP - 1) / WARP;
    kernel = entry, arguments = values, group_size = size;
    for (group = groups - 1; group >= 0; group--) {
        if (!items_meet) {
            for (item = size - 1; item >= 0; item--) kernel(arguments);
            continue;
        }
        for (int at = 0; at < size; at++) items[at].is_done = 0, items[at].awaited = NULL;
        for (int steps = 1; steps;) {
            steps = 0;
            for (int at = 0; at < count; at++) steps += run_warp(WARP * (group % 2 ? count - 1 - at : at));
        }
        for (int at = 0; at < size; at++) {
            if (items[at].is_done) continue;
            memset(items, 0, sizeof items), memset(warps, 0, sizeof warps), whole_group.arrived = 0;
            return 0;
        }
    }
    return 1;
}

int nvvm_read_ptx_sreg_ctaid_x(void) { return group; }
int nvvm_read_ptx_sreg_tid_x(void) { return item; }
void nvvm_barrier_cta_sync_aligned_all(int number) { meet(&whole_group, group_size); }

static const uint32_t *of_lane(int lane) { return items[item / WARP * WARP + lane].registers; }

static void share(const uint32_t *registers, int count) {
    int left = group_size - item / WARP * WARP, present = left < WARP ? left : WARP; /* the rest count as exited */
    meet(&warps[item / WARP], present); /* until the others have read what it shared before */
    memcpy(items[item].registers, registers, count * sizeof *registers);
    meet(&warps[item / WARP], present);
}

uint32_t nvvm_shfl_sync_bfly_i32(uint32_t members, uint32_t value, int b, int c) {
    int lane = item % WARP, segment = c >> 8 & 31, last = (lane & segment) | (c & 31 & ~segment), other = lane ^ (b & 31);
    if (members != 0xFFFFFFFF) abort();
    share(&value, 1);
    return of_lane(other <= last ? other : lane)[0];
}

static float from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                                : ldexpf(fraction + (exponent ? 1024 : 0), (exponent ? exponent : 1) - 25);
    return bits >> 15 ? -size : size;
}

static float from_bfloat(uint32_t bits) {
    float value;
    bits <<= 16, memcpy(&value, &bits, 4);
    return value;
}

/* mma.sync with A by rows and B by columns. `registers` has A, B and C, and gets D in the place of C.

   Four neighbouring lanes hold a register each of one row of A, or one column of B. A's registers alternate between
   the upper and the lower eight rows, and go on to further terms; B's only go on. `is_half` is 2 for bfloat16. */
void mma(int m, int k, int is_half, uint32_t *registers) {
    int per_register = is_half ? 2 : 4, halves = m / 8, of_b = k / (4 * per_register), of_a = halves * of_b;
    int lane = item % WARP;
    share(registers, of_a + of_b);
    for (int at = 0; at < 2 * halves; at++) {
        uint32_t *total = &registers[of_a + of_b + at];
        int column = lane % 4 * 2 + at % 2;
        double sum = 0;
        for (int term = 0; term < k; term++) {
            int holder = term / per_register % 4, further = term / (4 * per_register), shift = term % per_register * 32 / per_register;
            uint32_t a = of_lane(lane / 4 * 4 + holder)[further * halves + at / 2] >> shift;
            uint32_t b = of_lane(column * 4 + holder)[of_a + further] >> shift;
            sum += is_half == 2 ? (double)from_bfloat(a) * from_bfloat(b)
                   : is_half    ? (double)from_half(a) * from_half(b)
                                : (int8_t)a * (int8_t)b;
        }
        if (is_half) {
            float addend;
            memcpy(&addend, total, 4), addend += sum, memcpy(total, &addend, 4);
        } else {
            *total += (int32_t)sum;
        }
    }
}
