/* An FMI 3 unit for tests: two integrators, x' = gear * u + push while `on`. It fails on request.
 * Each instance holds a descriptor and some memory, so that one that is never freed shows. */
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fmi3Functions.h"

enum { TIME, U, PUSH, X, END_AT, BREAK_AT, GEAR, ON, FAULT, MODE, STEPS, LABEL, LETTERS, COUNT };
enum {
    NONE, RESET_FAILS, RESET_FORGETS, START_FAILS, STEP_FATAL, STEP_NAN, GLOBAL_STATE,
    GLOBAL_HISTORY, NOISE, FIXED_STEP, CHATTER, ENDS_IN_ERROR
};
enum { BALLAST = 64 * 1024 };

typedef struct {
    double values[COUNT][2];
    int running, broken, descriptor, logs_errors, logs_calls;
    double next_step;
    fmi3LogMessageCallback log;
    char ballast[BALLAST];
} Plant;

/* For the tests to read. */
int instances, most_at_once, logged_calls;

static int alive;
static double global_x, global_steps;

static int width(fmi3ValueReference reference) { return reference == U || reference == X ? 2 : 1; }

static fmi3Status fail(Plant *plant, fmi3Status status, const char *message) {
    plant->broken = 1;
    if (plant->logs_errors) plant->log(NULL, status, "logStatusError", message);
    return status;
}

static void restore(Plant *plant) {
    memset(plant->values, 0, sizeof plant->values);
    plant->values[GEAR][0] = plant->values[ON][0] = plant->values[MODE][0] = 1;
    plant->values[END_AT][0] = plant->values[BREAK_AT][0] = 1e9;
}

fmi3Instance fmi3InstantiateCoSimulation(
    fmi3String name, fmi3String token, fmi3String resources, fmi3Boolean visible,
    fmi3Boolean logging, fmi3Boolean events, fmi3Boolean early, const fmi3ValueReference wanted[],
    size_t count, fmi3InstanceEnvironment environment, fmi3LogMessageCallback log,
    fmi3IntermediateUpdateCallback update) {
    Plant *plant = calloc(1, sizeof(Plant));
    memset(plant->ballast, 1, BALLAST);
    plant->descriptor = open("/dev/null", O_RDONLY);
    plant->log = log;
    plant->logs_errors = plant->logs_calls = logging;
    instances++;
    if (++alive > most_at_once) most_at_once = alive;
    restore(plant);
    return plant;
}

void fmi3FreeInstance(fmi3Instance instance) {
    close(((Plant *)instance)->descriptor);
    free(instance);
    alive--;
}

fmi3Status fmi3SetDebugLogging(
    fmi3Instance instance, fmi3Boolean on, size_t count, const fmi3String categories[]) {
    Plant *plant = instance;
    for (size_t i = 0; i < count; i++)
        *(strcmp(categories[i], "logCalls") ? &plant->logs_errors : &plant->logs_calls) = on;
    return fmi3OK;
}

fmi3Status fmi3EnterInitializationMode(
    fmi3Instance instance, fmi3Boolean has_tolerance, fmi3Float64 tolerance, fmi3Float64 start,
    fmi3Boolean has_stop, fmi3Float64 stop) {
    Plant *plant = instance;
    if (plant->running || plant->broken) return fail(plant, fmi3Error, "not a fresh instance");
    plant->values[TIME][0] = plant->next_step = start;
    global_x = 0;
    return fmi3OK;
}

fmi3Status fmi3ExitInitializationMode(fmi3Instance instance) {
    Plant *plant = instance;
    if (plant->values[FAULT][0] == START_FAILS) return fail(plant, fmi3Error, "no steady state");
    plant->running = 1;
    return fmi3OK;
}

fmi3Status fmi3Terminate(fmi3Instance instance) { return fmi3OK; }

fmi3Status fmi3Reset(fmi3Instance instance) {
    Plant *plant = instance;
    if (plant->values[FAULT][0] == RESET_FAILS) return fail(plant, fmi3Error, "reset is not built in");
    if (plant->values[FAULT][0] != RESET_FORGETS) restore(plant);
    plant->running = plant->broken = 0;
    return fmi3OK;
}

fmi3Status fmi3DoStep(
    fmi3Instance instance, fmi3Float64 now, fmi3Float64 step, fmi3Boolean no_rollback,
    fmi3Boolean *event, fmi3Boolean *terminate, fmi3Boolean *early, fmi3Float64 *reached) {
    Plant *plant = instance;
    double (*v)[2] = plant->values;
    if (!plant->running || plant->broken) return fail(plant, fmi3Error, "not running");
    if (fabs(now - plant->next_step) > 1e-9) return fail(plant, fmi3Error, "the clocks disagree");
    plant->next_step = now + step;
    if (v[FAULT][0] == FIXED_STEP) step = 0.1 * floor((now + step - v[TIME][0]) / 0.1 + 1e-6);
    if (v[FAULT][0] == CHATTER) {
        printf("solver: converged");
        if (plant->logs_calls) logged_calls++, plant->log(NULL, fmi3OK, "logCalls", "fmi3DoStep");
    }
    if (v[FAULT][0] == STEP_FATAL) return fail(plant, fmi3Fatal, "the licence has run out");
    if (v[X][0] > v[BREAK_AT][0]) return fail(plant, fmi3Error, "the solver diverged");
    for (int i = 0; i < 2; i++) v[X][i] += step * v[ON][0] * (v[GEAR][0] * v[U][i] + v[PUSH][0]);
    if (v[FAULT][0] == STEP_NAN) v[X][1] = NAN;
    if (v[FAULT][0] == GLOBAL_STATE) v[X][0] = global_x += v[U][0];
    if (v[FAULT][0] == GLOBAL_HISTORY) v[X][0] += ++global_steps;
    if (v[FAULT][0] == NOISE) v[X][0] += drand48();
    v[STEPS][0] += 1;
    *reached = v[TIME][0] += step;
    *terminate = v[TIME][0] >= v[END_AT][0];
    if (*terminate && v[FAULT][0] == ENDS_IN_ERROR) fail(plant, fmi3Error, "the pipe has burst");
    *event = *early = fmi3False;
    return fmi3OK;
}

#define ACCESSORS(Type)                                                                            \
    fmi3Status fmi3Get##Type(fmi3Instance instance, const fmi3ValueReference references[],         \
                             size_t count, fmi3##Type values[], size_t size) {                     \
        if (count != 1 || size != width(*references)) return fail(instance, fmi3Error, "size");    \
        for (size_t i = 0; i < size; i++) values[i] = ((Plant *)instance)->values[*references][i]; \
        return fmi3OK;                                                                             \
    }                                                                                              \
    fmi3Status fmi3Set##Type(fmi3Instance instance, const fmi3ValueReference references[],         \
                             size_t count, const fmi3##Type values[], size_t size) {               \
        if (count != 1 || size != width(*references)) return fail(instance, fmi3Error, "size");    \
        for (size_t i = 0; i < size; i++) ((Plant *)instance)->values[*references][i] = values[i]; \
        return fmi3OK;                                                                             \
    }

ACCESSORS(Float64)
ACCESSORS(Int32)
ACCESSORS(Int64)
ACCESSORS(Boolean)

fmi3Status fmi3SetString(
    fmi3Instance instance, const fmi3ValueReference references[], size_t count,
    const fmi3String values[], size_t size) {
    ((Plant *)instance)->values[LETTERS][0] = strlen(*values);
    return fmi3OK;
}
