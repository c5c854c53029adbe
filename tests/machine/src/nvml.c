/* A stand-in for libnvidia-ml: the calls that drover makes, and no others.
 *
 * It is steered by the file "<its own path>.state", which is read on every call. Each line is
 * "KEY GPU VALUE"; the last line for a key and GPU counts, and a missing one means 0. Each "xid"
 * line added after an event set was made is delivered as an event.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, INVALID = 2, UNSUPPORTED = 3, NOT_FOUND = 6, NO_DRIVER = 9, TIMEOUT = 10, LOST = 15 };
enum { LINKS = 12, MIG_SLOTS = 7, MIG_HANDLE = 1000, XID_EVENT = 0x8, POLL_MS = 200 };
#define MIB (1024ULL * 1024)

typedef unsigned long long u64;
/* A handle is the GPU's index plus one, or MIG_HANDLE for a MIG instance. */
typedef uintptr_t Device;
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char address[32]; } Pci;
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory;
typedef struct { unsigned id, scope; long long time, latency; unsigned type, status; u64 value; } Field;
typedef struct { Device device; u64 type, data; unsigned instance, compute; } Event;
typedef struct { unsigned version; char cluster[16]; unsigned status, clique; char state; unsigned mask; } Fabric;
typedef struct { unsigned version; u64 counts[11]; unsigned exceeded; } Sram;
typedef struct { char key[32]; unsigned gpu, value; } Line;

static FILE *open_state(void) {
    Dl_info self;
    char path[4096];
    if (!dladdr((void *)open_state, &self)) return NULL;
    snprintf(path, sizeof path, "%s.state", self.dli_fname);
    return fopen(path, "r");
}

static int next_line(FILE *state, Line *line) {
    return state && fscanf(state, "%31s %u %u", line->key, &line->gpu, &line->value) == 3;
}

static unsigned get(const char *key, Device device) {
    FILE *state = open_state();
    unsigned value = 0;
    for (Line line; next_line(state, &line);)
        if (line.gpu + 1 == device && !strcmp(line.key, key)) value = line.value;
    if (state) fclose(state);
    return value;
}

/* Returns how many Xids the file holds, and fills in the event for number `wanted`. */
static unsigned xids(unsigned wanted, Event *event) {
    FILE *state = open_state();
    unsigned count = 0;
    for (Line line; next_line(state, &line);)
        if (!strcmp(line.key, "xid") && count++ == wanted && event)
            *event = (Event){.device = line.gpu + 1, .type = XID_EVENT, .data = line.value};
    if (state) fclose(state);
    return count;
}

static int reach(Device device) {
    while (get("hang", device)) usleep(POLL_MS * 1000);
    return get("lost", device) ? LOST : OK;
}

/* Defines a query that first hangs or fails as the state says. */
#define QUERY(name, body, ...) \
    int name(Device d, __VA_ARGS__) { int status = reach(d); if (status) return status; body; return OK; }

int nvmlInit_v2(void) { return get("no_driver", 1) ? NO_DRIVER : OK; }
int nvmlShutdown(void) { return OK; }
int nvmlSystemGetDriverVersion(char *out, unsigned n) { snprintf(out, n, "570.0.0"); return OK; }
int nvmlDeviceGetCount_v2(unsigned *out) { *out = get("gpus", 1); return OK; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *out) {
    *out = index + 1;
    return index >= get("gpus", 1) ? INVALID : get("lost", *out) ? LOST : OK;
}

QUERY(nvmlDeviceGetName, snprintf(out, n, d == MIG_HANDLE ? "Stand-in MIG 1g.10gb" : "Stand-in GPU"), char *out, unsigned n)
QUERY(nvmlDeviceGetUUID, snprintf(out, n, "GPU-%08u", (unsigned)d - 1), char *out, unsigned n)
QUERY(nvmlDeviceGetMinorNumber, *out = d - 1, unsigned *out)
QUERY(nvmlDeviceGetPciInfo_v3, *out = (Pci){.bus = 0x0f + d}; sprintf(out->address, "00000000:%02X:00.0", out->bus), Pci *out)
QUERY(nvmlDeviceGetMemoryInfo_v2, *out = ((Memory){out->version, 81920 * MIB, 512 * MIB, 80384 * MIB, 1024 * MIB}), Memory *out)
QUERY(nvmlDeviceGetUtilizationRates, if (get("mig", d)) return UNSUPPORTED; out[0] = 37; out[1] = 12, unsigned *out)
QUERY(nvmlDeviceGetTemperature, *out = 41, unsigned sensor, unsigned *out)
QUERY(nvmlDeviceGetPowerUsage, *out = 71500, unsigned *out)
QUERY(nvmlDeviceGetEnforcedPowerLimit, *out = 400000, unsigned *out)
QUERY(nvmlDeviceGetCurrentClocksThrottleReasons, *out = get("clock_reasons", d), u64 *out)
QUERY(nvmlDeviceGetMigMode, *now = *next = get("mig", d) > 0, unsigned *now, unsigned *next)
QUERY(nvmlDeviceGetMaxMigDeviceCount, *out = MIG_SLOTS, unsigned *out)
QUERY(nvmlDeviceGetMigDeviceHandleByIndex, if (slot >= get("mig", d)) return NOT_FOUND; *out = MIG_HANDLE, unsigned slot, Device *out)
QUERY(nvmlDeviceGetNvLinkState, if (link >= LINKS) return UNSUPPORTED; *out = link >= get("links_down", d), unsigned link, unsigned *out)
QUERY(nvmlDeviceGetSramEccErrorStatus, out->exceeded = get("sram_exceeded", d), Sram *out)
QUERY(nvmlDeviceGetGpuFabricInfoV, out->state = get("fabric_state", d); out->mask = get("fabric_mask", d), Fabric *out)
QUERY(nvmlDeviceGetSupportedEventTypes, *out = XID_EVENT, u64 *out)
QUERY(nvmlDeviceRegisterEvents, (void)0, u64 types, void *set)

/* The lifetime count is never zero, as on many a healthy GPU. */
QUERY(nvmlDeviceGetTotalEccErrors, *out = lifetime ? 3 : uncorrected ? get("ecc", d) : 0,
      unsigned uncorrected, unsigned lifetime, u64 *out)
QUERY(nvmlDeviceGetRemappedRows,
      *corrected = 0; *uncorrected = 1; *pending = get("remap_pending", d); *failed = get("remap_failed", d),
      unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed)

static void fill(Device d, Field *field) {
    enum { RECOVERY_ACTION = 230, UNSIGNED_INT = 1 };
    field->type = UNSIGNED_INT;
    field->status = field->id == RECOVERY_ACTION ? OK : UNSUPPORTED;
    field->value = get("recovery", d);
}
QUERY(nvmlDeviceGetFieldValues, for (int i = 0; i < n; i++) fill(d, &fields[i]), int n, Field *fields)

static unsigned delivered;
int nvmlEventSetCreate(void **set) { *set = &delivered; delivered = xids(0, NULL); return OK; }
int nvmlEventSetFree(void *set) { return OK; }

int nvmlEventSetWait_v2(void *set, Event *event, unsigned timeout_ms) {
    for (unsigned waited = 0; waited < timeout_ms; waited += POLL_MS) {
        if (xids(delivered, event) > delivered) { delivered++; return OK; }
        usleep(POLL_MS * 1000);
    }
    return TIMEOUT;
}
