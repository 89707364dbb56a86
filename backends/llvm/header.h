/* ${p}: a model compiled by lowerdeck for ${cpu} (${triple}).
 * Instructions beyond the architecture's base: ${features}.
 *
 *     cc main.c ${file}.o -lm -lpthread
 *
 *     ${p}_model *model;
 *     ${p}_inputs inputs = {...};
 *     ${p}_outputs outputs = {...};
 *     if (${p}_create(&model, ${P}_THREADS) != ${P}_OK) ...
 *     if (${p}_run(model, &inputs, &outputs) != ${P}_OK) puts(${p}_message(model));
 *     ${p}_destroy(model);
 *
 * Tensors are contiguous and row-major, and no output may overlap an input or another output.
 * A ${p}_model serves one call at a time. Create one for each calling thread: they share the weights.
 * A forked child creates its own, and neither uses nor destroys its parent's.
 */
#ifndef ${P}_LOWERDECK_H
#define ${P}_LOWERDECK_H

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Define this as nothing in one C file to export the functions, as for a shared library. */
#ifndef ${P}_API
#define ${P}_API static inline
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define ${P}_INTERFACE_VERSION 1
/* How many threads the code is planned for. It is right with any number. */
#define ${P}_THREADS ${threads}
/* How much of the calling thread's stack to leave free for a run. */
#define ${P}_STACK_BYTES ${stack_bytes}
/* ${arena_note} */
#define ${P}_ARENA_BYTES ((size_t)${arena_bytes})
#define ${P}_ARENA_IS_ENOUGH ${is_enough}
${counts}

typedef enum {
    ${P}_OK = 0,
    ${P}_BAD_ARGUMENT = 1, /* a null pointer, a size out of range, or an arena that is too small */
    ${P}_NO_MEMORY = 2,
    ${P}_FAULT = 3 /* the inputs do not suit a node, as with an index out of range; the next run is unaffected */
} ${p}_status;

typedef struct {
${input_fields}
} ${p}_inputs;

/* An output of fixed shape goes where the caller points. For any other, a run sets the pointer and the shape. That
 * memory is the model's until its next run, so copy what must last, or what is to be an input of that run. */
typedef struct {
${output_fields}
} ${p}_outputs;

typedef struct ${p}_model ${p}_model;

/* Allocates a model that runs on up to `threads` threads, the caller's included. They start at the first run. */
${P}_API ${p}_status ${p}_create(${p}_model **model, int threads);
/* A model that runs on the caller's thread, in the caller's memory, and never allocates. Any alignment will do. */
${P}_API ${p}_status ${p}_create_in(${p}_model **model, void *arena, size_t bytes);
${P}_API ${p}_status ${p}_run(${p}_model *model, const ${p}_inputs *inputs, ${p}_outputs *outputs);
/* ${reset_note} */
${P}_API void ${p}_reset(${p}_model *model);
/* Why the last run failed, with the node's name, or "" if it did not. */
${P}_API const char *${p}_message(const ${p}_model *model);
/* Stops the threads and frees what `create` allocated. Null is allowed. */
${P}_API void ${p}_destroy(${p}_model *model);

/* What follows is the implementation. */

/* Its name has a digest of the object's code, so that a header links only with its own object. */
extern const unsigned char ${weights}[];
void *${p}_native_create(int32_t threads, void *memory);
void ${p}_native_lend(void *context, void *memory, int64_t bytes);
int32_t ${p}_native_run(void *context, const void *weights, const void **buffers, int64_t *sizes);
void ${p}_native_destroy(void *context);${open_declarations}

struct ${p}_model {
    void *context;
    void *allocation;
    unsigned char *state[2]; /* that of the last run, and room for the next */
    char message[${message_bytes}];${open_fields}
};
${open_functions}
static inline ${p}_model *${p}_place_(void *memory) {
    unsigned char *start = (unsigned char *)memory + (64 - (uintptr_t)memory % 64) % 64;
    ${p}_model *model = (${p}_model *)(void *)start;
    memset(start, 0, ${own_bytes});
    model->state[0] = start + ${handle_bytes};
    model->state[1] = model->state[0] + ${state_bytes};
    return model;
}

/* In the text, the characters 1 and 2 stand for the two numbers. */
static inline ${p}_status ${p}_fail_(${p}_model *model, ${p}_status status, const char *text, const int64_t *numbers) {
    char *end = model->message;
    for (; *text; text++) {
        if (*text == 1 || *text == 2) {
            int64_t number = numbers[*text - 1];
            uint64_t rest = number < 0 ? 0 - (uint64_t)number : (uint64_t)number, unit = 1;
            if (number < 0) *end++ = '-';
            while (rest / unit >= 10) unit *= 10;
            for (; unit; unit /= 10) *end++ = (char)('0' + rest / unit % 10);
        } else {
            *end++ = *text;
        }
    }
    *end = 0;
    return status;
}

${P}_API ${p}_status ${p}_create(${p}_model **model, int threads) {
    void *memory, *context;
    if (!model) return ${P}_BAD_ARGUMENT;
    *model = NULL;
    if (threads < 1 || threads > ${max_threads}) return ${P}_BAD_ARGUMENT;
    memory = malloc((size_t)${own_bytes} + 64);
    context = memory ? ${p}_native_create(threads, NULL) : NULL;
    if (!context) {
        free(memory);
        return ${P}_NO_MEMORY;
    }
    *model = ${p}_place_(memory);
    (*model)->allocation = memory;
    (*model)->context = context;
    return ${P}_OK;
}

${P}_API ${p}_status ${p}_create_in(${p}_model **model, void *arena, size_t bytes) {
    unsigned char *start, *spare;
    if (!model) return ${P}_BAD_ARGUMENT;
    *model = NULL;
    if (!arena || bytes < ${P}_ARENA_BYTES) return ${P}_BAD_ARGUMENT;
    *model = ${p}_place_(arena);
    start = (unsigned char *)*model + ${own_bytes};
    spare = start + ${context_bytes};
    (*model)->context = ${p}_native_create(1, start);
    ${p}_native_lend((*model)->context, spare, (int64_t)((unsigned char *)arena + bytes - spare));
    return ${P}_OK;
}

${P}_API ${p}_status ${p}_run(${p}_model *model, const ${p}_inputs *inputs, ${p}_outputs *outputs) {
    static const struct {
        ${p}_status status;
        const char *text;
    } faults[] = {
${faults}
    };
    const void *buffers[${buffer_count}];
    int64_t sizes[${size_count}] = {0};
    unsigned char *state;
    int32_t fault;
    if (!model) return ${P}_BAD_ARGUMENT;
    if (!inputs || !outputs) return ${p}_fail_(model, ${P}_BAD_ARGUMENT, "the inputs or the outputs are null", sizes);
${before}
    fault = ${p}_native_run(model->context, ${weights}, buffers, sizes);
    if (fault) return ${open_roll_back}${p}_fail_(model, faults[fault - 1].status, faults[fault - 1].text, sizes);
${after}
    state = model->state[1];
    model->state[1] = model->state[0];
    model->state[0] = state;
    model->message[0] = 0;
    return ${P}_OK;
}

${P}_API void ${p}_reset(${p}_model *model) {
    if (model) memset(model->state[0], 0, ${state_bytes});${open_reset}
}

${P}_API const char *${p}_message(const ${p}_model *model) {
    return model ? model->message : "the model is null";
}

${P}_API void ${p}_destroy(${p}_model *model) {
    if (!model) return;
    ${p}_native_destroy(model->context);
${open_release}    if (model->allocation) free(model->allocation);
}

#ifdef __cplusplus
}
#endif

#endif
