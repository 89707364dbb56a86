/* Runs the model of make_classifier.py on a batch of pictures, with no Python at run time.
 *
 *     python make_classifier.py
 *     lowerdeck compile classifier.onnx --emit c -o classifier
 *     cc classify.c classifier.o -lm -lpthread -o classify
 *     ./classify
 */
#include <stdio.h>

#include "classifier.h"

enum { BATCH = 3, SIDE = 16 };

int main(void) {
    static const char *const classes[] = {"horizontal", "vertical", "diagonal"};
    static float pictures[BATCH][SIDE][SIDE];
    for (int i = 0; i < SIDE; i++) pictures[0][i][5] = pictures[1][i][i] = pictures[2][9][i] = 1;

    classifier_model *model;
    if (classifier_create(&model, CLASSIFIER_THREADS) != CLASSIFIER_OK) return 1;

    classifier_inputs inputs = {.dim_batch = BATCH, .in_image = &pictures[0][0][0]};
    classifier_outputs outputs; /* its shape is open, so the run provides the memory */
    classifier_status status = classifier_run(model, &inputs, &outputs);
    if (status == CLASSIFIER_OK) {
        for (int item = 0; item < outputs.shape_scores[0]; item++) {
            const float *scores = outputs.out_scores + item * outputs.shape_scores[1];
            int best = 0;
            for (int at = 1; at < outputs.shape_scores[1]; at++)
                if (scores[at] > scores[best]) best = at;
            printf("picture %d: %s (%.2f)\n", item, classes[best], scores[best]);
        }
    } else {
        fprintf(stderr, "%s\n", classifier_message(model));
    }
    classifier_destroy(model);
    return status != CLASSIFIER_OK;
}
