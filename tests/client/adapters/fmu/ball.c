/* A model-exchange unit for tests, under FMI 2 or 3: a ball with a thruster, which bounces, and a
 * counter that ticks every 0.3 s. It refuses the calls that its mode does not allow. */
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#if VERSION == 2
#include "fmi2Functions.h"
#define FMI(name) fmi2##name
#else
#include "fmi3Functions.h"
#define FMI(name) fmi3##name
#endif

enum { TIME, THRUST, HEIGHT, SPEED, ACCELERATION, BOUNCE, CEILING, TICKS, LAST_TICK, COUNT };
enum { INSTANTIATED, INITIALIZING, EVENT, CONTINUOUS };

typedef struct {
    double v[COUNT];
    int mode;
#if VERSION == 2
    fmi2CallbackLogger log;
#else
    fmi3LogMessageCallback log;
#endif
} Ball;

#define BALL ((Ball *)ball)
#define V (BALL->v)

static FMI(Status) fail(void *ball, const char *message) {
#if VERSION == 2
    BALL->log(NULL, "ball", fmi2Error, "logStatusError", "%s", message);
#else
    BALL->log(NULL, fmi3Error, "logStatusError", message);
#endif
    return FMI(Error);
}

static FMI(Status) change_mode(void *ball, int from, int to) {
    if (BALL->mode != from) return fail(ball, "wrong mode");
    BALL->mode = to;
    return FMI(OK);
}

static double next_tick(void *ball) { return 0.3 * (V[TICKS] + 1); }

static FMI(Status) update(void *ball) {
    if (V[HEIGHT] <= 0 && V[SPEED] < 0) V[HEIGHT] = 1e-300, V[SPEED] *= -V[BOUNCE];
    if (V[TIME] >= next_tick(ball)) V[TICKS] += 1;
    return change_mode(ball, EVENT, EVENT);
}

static FMI(Status) derivatives(void *ball, double *dx) {
    if (V[HEIGHT] > V[CEILING]) return fail(ball, "the ball is through the ceiling");
    dx[0] = V[SPEED], dx[1] = V[THRUST] - 10;
    return FMI(OK);
}

static FMI(Status) set(void *ball, unsigned reference, double value) {
    if (BALL->mode == CONTINUOUS) return fail(ball, "a discrete input changes only in an event");
    V[reference] = value;
    return FMI(OK);
}

FMI(Status) FMI(Reset)(void *ball) {
    memset(V, 0, sizeof V);
    V[HEIGHT] = 5, V[BOUNCE] = 0.5, V[CEILING] = V[LAST_TICK] = 1e9;
    BALL->mode = INSTANTIATED;
    return FMI(OK);
}

void FMI(FreeInstance)(void *ball) { free(ball); }
FMI(Status) FMI(Terminate)(void *ball) { return FMI(OK); }
FMI(Status) FMI(ExitInitializationMode)(void *ball) { return change_mode(ball, INITIALIZING, EVENT); }
FMI(Status) FMI(EnterEventMode)(void *ball) { return change_mode(ball, CONTINUOUS, EVENT); }
FMI(Status) FMI(EnterContinuousTimeMode)(void *ball) { return change_mode(ball, EVENT, CONTINUOUS); }
FMI(Status) FMI(SetTime)(void *ball, double time) { return V[TIME] = time, FMI(OK); }

FMI(Status) FMI(SetContinuousStates)(void *ball, const double *x, size_t count) {
    V[HEIGHT] = x[0], V[SPEED] = x[1];
    return change_mode(ball, CONTINUOUS, CONTINUOUS);
}

FMI(Status) FMI(GetContinuousStates)(void *ball, double *x, size_t count) {
    return x[0] = V[HEIGHT], x[1] = V[SPEED], FMI(OK);
}

FMI(Status) FMI(GetNominalsOfContinuousStates)(void *ball, double *x, size_t count) {
    return x[0] = x[1] = 1, FMI(OK);
}

FMI(Status) FMI(GetEventIndicators)(void *ball, double *z, size_t count) {
    return *z = V[HEIGHT], FMI(OK);
}

FMI(Status) FMI(CompletedIntegratorStep)(
    void *ball, FMI(Boolean) no_rollback, FMI(Boolean) *event, FMI(Boolean) *terminate) {
    return *event = *terminate = false, change_mode(ball, CONTINUOUS, CONTINUOUS);
}

#if VERSION == 2

void *fmi2Instantiate(fmi2String name, fmi2Type type, fmi2String guid, fmi2String resources,
                      const fmi2CallbackFunctions *callbacks, int visible, int logging) {
    if (type != fmi2ModelExchange) return NULL;
    Ball *ball = calloc(1, sizeof(Ball));
    ball->log = callbacks->logger;
    return fmi2Reset(ball), ball;
}

fmi2Status fmi2SetupExperiment(
    void *ball, int has_tolerance, double tolerance, double start, int has_stop, double stop) {
    return fmi2SetTime(ball, start);
}

fmi2Status fmi2EnterInitializationMode(void *ball) {
    return change_mode(ball, INSTANTIATED, INITIALIZING);
}

fmi2Status fmi2NewDiscreteStates(void *ball, fmi2EventInfo *info) {
    fmi2Status status = update(ball);
    *info = (fmi2EventInfo){0, V[TICKS] >= V[LAST_TICK], 0, 1, 1, next_tick(ball)};
    return status;
}

fmi2Status fmi2GetDerivatives(void *ball, double *dx, size_t count) { return derivatives(ball, dx); }

fmi2Status fmi2GetReal(void *ball, const unsigned *reference, size_t count, double *value) {
    return *value = V[*reference], fmi2OK;
}

fmi2Status fmi2SetReal(void *ball, const unsigned *reference, size_t count, const double *value) {
    return set(ball, *reference, *value);
}

#else

void *fmi3InstantiateModelExchange(fmi3String name, fmi3String token, fmi3String resources,
                                   bool visible, bool logging, void *environment,
                                   fmi3LogMessageCallback log) {
    Ball *ball = calloc(1, sizeof(Ball));
    ball->log = log;
    return fmi3Reset(ball), ball;
}

fmi3Status fmi3EnterInitializationMode(
    void *ball, bool has_tolerance, double tolerance, double start, bool has_stop, double stop) {
    return V[TIME] = start, change_mode(ball, INSTANTIATED, INITIALIZING);
}

fmi3Status fmi3UpdateDiscreteStates(void *ball, bool *again, bool *terminate, bool *new_nominals,
                                    bool *new_states, bool *has_next, double *next) {
    fmi3Status status = update(ball);
    *again = *new_nominals = false, *new_states = *has_next = true;
    *terminate = V[TICKS] >= V[LAST_TICK], *next = next_tick(ball);
    return status;
}

fmi3Status fmi3GetContinuousStateDerivatives(void *ball, double *dx, size_t count) {
    return derivatives(ball, dx);
}

fmi3Status fmi3GetFloat64(
    void *ball, const uint32_t *reference, size_t count, double *value, size_t size) {
    return *value = V[*reference], fmi3OK;
}

fmi3Status fmi3SetFloat64(
    void *ball, const uint32_t *reference, size_t count, const double *value, size_t size) {
    return set(ball, *reference, *value);
}

#endif
