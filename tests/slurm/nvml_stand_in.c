/* A stand-in for libnvidia-ml.so.1, with four devices whose figures tell them apart.
 *
 * Device N is (N + 1) * 20% busy, has N + 1 GiB in use, and draws (N + 1) * 100 W. As in the real
 * library, a device that a cgroup denies is left out, and the others are numbered from 0.
 * Files in /run/nvml-stand-in change its behaviour: hang-in-init, hang-in-reading, idle, lie, mig, quarters, reversed.
 * NVML numbers devices in the order of the bus, which with reversed is the opposite of that of their files.
 * With mig, device 0 has the slices MIG-0 and MIG-1: slice N has N + 2 of 7 parts, and (N + 1) * 100 MiB in use.
 * With quarters it has 4 parts, as an A30 or an RTX PRO 6000 does.
 * The file processes has a line "PID MIB" for each process on the devices.
 * With healthy, hot or deadlock, every device is fully busy: at its power limit, slowed by heat, or with an idle memory
 * at a tenth of its limit. With one-idle, device 1 does nothing. The file xid has an error's number, which each
 * device reports once. With hopper, devices and slices have GPM: a slice is 55% busy, and the multiprocessors,
 * tensor cores and memory of each are at 45%, 25% and 15%.
 * It notes in /run/nvml-stand-in/loaded that it was started.
 */

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define SWITCHES "/run/nvml-stand-in/"

enum { DEVICES = 4, SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, TIMEOUT = 10 };
enum { POWER_CAP = 0x4, THERMAL_SLOWDOWN = 0x20, XID_EVENT = 0x8 };

struct device { unsigned minor, slice_from_1; };
struct attributes { unsigned engines[6], gpu_slices, compute_slices; unsigned long long mib; };
struct process { unsigned pid; unsigned long long used; unsigned gpu_instance, compute_instance; };
struct memory { unsigned version; unsigned long long total, reserved, free, used; };
struct rates { unsigned gpu, memory; };
struct event_set { struct device *device; int has_reported; };
struct event { struct device *device; unsigned long long type, data; unsigned gpu_instance, compute_instance; };
struct metric { unsigned id; int status; double value; char *names[3]; };
struct metrics { unsigned version, count; void *samples[2]; struct metric each[]; };

static struct device visible[DEVICES];
static struct device slices[] = { { 0, 1 }, { 0, 2 } };
static unsigned visible_count;

static int is_on(const char *path) { return access(path, F_OK) == 0; }

/* It wakes often, so that it would crash if its code, or its caller's, were unloaded. */
static void hang_if(const char *path)
{
	while (is_on(path))
		usleep(1000);
}

int nvmlInit_v2(void)
{
	close(creat(SWITCHES "loaded", 0644));
	hang_if(SWITCHES "hang-in-init");
	for (unsigned place = 0; place < DEVICES; place++) {
		unsigned minor = is_on(SWITCHES "reversed") ? DEVICES - 1 - place : place;
		char path[32];
		snprintf(path, sizeof path, "/dev/nvidia%u", minor);
		int file = open(path, O_RDONLY);
		if (file >= 0 || errno != EPERM)
			visible[visible_count++].minor = minor;
		if (file >= 0)
			close(file);
	}
	return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
	*count = visible_count;
	return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct device **device)
{
	if (index >= visible_count)
		return INVALID_ARGUMENT;
	*device = &visible[index];
	return SUCCESS;
}

int nvmlDeviceGetMinorNumber(struct device *device, unsigned *minor)
{
	*minor = device->minor;
	return SUCCESS;
}

int nvmlDeviceGetMigMode(struct device *device, unsigned *current, unsigned *pending)
{
	*current = *pending = device->minor == 0 && is_on(SWITCHES "mig");
	return SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(struct device *device, unsigned *count)
{
	*count = is_on(SWITCHES "quarters") ? 4 : 7;
	return SUCCESS;
}

int nvmlDeviceGetMigDeviceHandleByIndex(struct device *device, unsigned index, struct device **slice)
{
	if (index >= 2)
		return NOT_FOUND;
	*slice = &slices[index];
	return SUCCESS;
}

int nvmlDeviceGetUUID(struct device *slice, char *uuid, unsigned length)
{
	if (slice->slice_from_1)
		snprintf(uuid, length, "MIG-%u", slice->slice_from_1 - 1);
	else
		snprintf(uuid, length, "GPU-%u", slice->minor);
	return SUCCESS;
}

int nvmlDeviceGetAttributes_v2(struct device *slice, struct attributes *attributes)
{
	attributes->gpu_slices = attributes->compute_slices = slice->slice_from_1 + 1;
	return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(struct device *device, unsigned *count, struct process *processes)
{
	FILE *list = fopen(SWITCHES "processes", "r");
	unsigned room = *count, pid, mib;
	for (*count = 0; list && fscanf(list, "%u %u", &pid, &mib) == 2; ++*count)
		if (*count < room)
			processes[*count] = (struct process){ .pid = pid, .used = (unsigned long long)mib << 20 };
	if (list)
		fclose(list);
	return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}

int nvmlDeviceGetUtilizationRates(struct device *device, struct rates *rates)
{
	hang_if(SWITCHES "hang-in-reading");
	*rates = (struct rates){ .gpu = is_on(SWITCHES "idle") ? 0 : (device->minor + 1) * 20, .memory = 10 };
	if (is_on(SWITCHES "healthy") || is_on(SWITCHES "hot") || is_on(SWITCHES "deadlock"))
		*rates = (struct rates){ .gpu = 100, .memory = is_on(SWITCHES "deadlock") ? 0 : 60 };
	if (is_on(SWITCHES "one-idle") && device->minor == 1)
		*rates = (struct rates){ 0 };
	if (is_on(SWITCHES "lie"))
		rates->gpu = -1;
	return device->slice_from_1 ? NOT_SUPPORTED : SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(struct device *device, struct memory *memory)
{
	memory->used = device->slice_from_1 ? device->slice_from_1 * 100 << 20 : (device->minor + 1ULL) << 30;
	if (is_on(SWITCHES "lie"))
		memory->used = -1;
	return SUCCESS;
}

int nvmlDeviceGetTotalEnergyConsumption(struct device *device, unsigned long long *millijoules)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	*millijoules = (now.tv_sec * 1000ULL + now.tv_nsec / 1000000) * (device->minor + 1) * 100;
	if (is_on(SWITCHES "lie"))
		*millijoules *= 1000;
	return SUCCESS;
}

int nvmlDeviceGetPowerUsage(struct device *device, unsigned *milliwatts)
{
	*milliwatts = (device->minor + 1) * 100000;
	return SUCCESS;
}

int nvmlDeviceGetEnforcedPowerLimit(struct device *device, unsigned *milliwatts)
{
	*milliwatts = (device->minor + 1) * (is_on(SWITCHES "deadlock") ? 1000000 : 100000);
	return SUCCESS;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(struct device *device, unsigned long long *reasons)
{
	*reasons = is_on(SWITCHES "hot") ? THERMAL_SLOWDOWN : is_on(SWITCHES "healthy") ? POWER_CAP : 0;
	return SUCCESS;
}

int nvmlEventSetCreate(struct event_set **set)
{
	*set = calloc(1, sizeof **set);
	return SUCCESS;
}

int nvmlEventSetFree(struct event_set *set)
{
	free(set);
	return SUCCESS;
}

int nvmlDeviceRegisterEvents(struct device *device, unsigned long long types, struct event_set *set)
{
	set->device = device;
	return types == XID_EVENT ? SUCCESS : NOT_SUPPORTED;
}

int nvmlEventSetWait_v2(struct event_set *set, struct event *event, unsigned milliseconds)
{
	FILE *file = set->has_reported ? NULL : fopen(SWITCHES "xid", "r");
	if (!file)
		return TIMEOUT;
	*event = (struct event){ .device = set->device, .type = XID_EVENT };
	set->has_reported = fscanf(file, "%llu", &event->data) == 1;
	fclose(file);
	return set->has_reported ? SUCCESS : TIMEOUT;
}

int nvmlDeviceGetGpuInstanceId(struct device *slice, unsigned *id)
{
	*id = slice->slice_from_1 + 10;
	return SUCCESS;
}

int nvmlGpmQueryDeviceSupport(struct device *device, unsigned support[2])
{
	support[1] = is_on(SWITCHES "hopper");
	return SUCCESS;
}

int nvmlGpmSampleAlloc(void **sample)
{
	*sample = malloc(1);
	return SUCCESS;
}

int nvmlGpmSampleFree(void *sample)
{
	free(sample);
	return SUCCESS;
}

int nvmlGpmSampleGet(struct device *device, void *sample) { return SUCCESS; }

int nvmlGpmMigSampleGet(struct device *card, unsigned instance, void *sample)
{
	return !card->slice_from_1 && (instance == 11 || instance == 12) ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlGpmMetricsGet(struct metrics *metrics)
{
	static const double by_id[] = { [1] = 55, [2] = 45, [5] = 25, [10] = 15 };
	for (struct metric *metric = metrics->each; metric < metrics->each + metrics->count; metric++)
		metric->value = metric->id <= 10 ? by_id[metric->id] : 0;
	return SUCCESS;
}
