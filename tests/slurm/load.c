/* Loads whose true use is known, for the tests and the benchmarks.
 *
 *   load hold MIB SECONDS              touch that much memory, and keep it for that long
 *   load share MIB SECONDS PROCESSES   the same, shared by that many forked processes
 *   load together MIB SECONDS COUNT FILE   the same, counted from when COUNT loads have noted in FILE that they hold it
 *   load spike MIB SECONDS CROWD AFTER     among CROWD processes, four share out MIB for SECONDS, AFTER seconds in
 *   load huge MIB SECONDS              hold that much in huge pages, shared with a second process
 *   load map FILE SECONDS              map a file and read all of it
 *   load spin SECONDS FILE             use that much CPU time, and keep the milliseconds so far in FILE
 *   load work MIB SECONDS THREADS      hold that much while so many threads compute, then print its own CPU milliseconds
 *   load thrash MIB SECONDS            touch that much memory over and over
 *   load rename NAME SECONDS           compute under that name
 *   load swarm COUNT                   start that many short processes in turn, each with a name of its own
 */

#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096, SPIKERS = 4 };

static void rest(const char *seconds) { usleep(atof(seconds) * 1e6); }

static int open_or_die(const char *path, int flags)
{
	int file = open(path, flags, 0644);
	if (file < 0)
		err(1, "%s", path);
	return file;
}

static size_t bytes_of(const char *mib) { return (size_t)atol(mib) << 20; }

static void *touch_pages(size_t size, int flags)
{
	volatile char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);
	if (memory == MAP_FAILED)
		err(1, "mmap");
	for (size_t at = 0; at < size; at += PAGE)
		memory[at] = 1;
	return (void *)memory;
}

static void touch(const char *mib) { touch_pages(bytes_of(mib), MAP_PRIVATE); }

/* The four live only for the spike, so no sample before or after it sees them. */
static void spike(size_t size, const char *seconds, int crowd, const char *after)
{
	int lifeline[2], release[2], ready[2];
	char byte = 0;
	if (pipe(lifeline))
		err(1, "pipe");
	for (int started = 1 + SPIKERS; started < crowd; started++)
		if (fork() == 0)
			_exit(close(lifeline[1]) || read(lifeline[0], &byte, 1));
	rest(after);
	if (pipe(release) || pipe(ready))
		err(1, "pipe");
	for (int started = 0; started < SPIKERS; started++)
		if (fork() == 0) {
			touch_pages(size / SPIKERS, MAP_PRIVATE);
			_exit(close(release[1]) || write(ready[1], &byte, 1) != 1 || read(release[0], &byte, 1));
		}
	for (int holding = 0; holding < SPIKERS && read(ready[0], &byte, 1) == 1; holding++)
		;
	rest(seconds);
	close(release[1]);
	rest("2");
	close(lifeline[1]);
	while (wait(NULL) > 0)
		;
}

static void huge(size_t size, const char *seconds)
{
	volatile char *memory = touch_pages(size, MAP_SHARED | MAP_HUGETLB);
	if (fork() == 0)
		for (size_t at = 0; at < size; at += PAGE)
			(void)memory[at];
	rest(seconds);
	wait(NULL);
}

static void share(const char *seconds, int processes)
{
	for (int started = 1; started < processes && fork() > 0; started++)
		;
	rest(seconds);
	while (wait(NULL) > 0)
		;
}

static void meet(int count, const char *path)
{
	int file = open_or_die(path, O_WRONLY | O_CREAT | O_APPEND);
	if (write(file, ".", 1) != 1)
		err(1, "%s", path);
	while (lseek(file, 0, SEEK_END) < count)
		rest("0.05");
}

static void map(const char *path)
{
	int file = open_or_die(path, O_RDONLY);
	size_t size = lseek(file, 0, SEEK_END);
	volatile char *bytes = mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0);
	if (bytes == MAP_FAILED)
		err(1, "%s", path);
	for (size_t at = 0; at < size; at += PAGE)
		(void)bytes[at];
}

static void spin(double seconds, const char *path)
{
	int file = open_or_die(path, O_WRONLY | O_CREAT);
	for (long used = 0; used < seconds * 1000;) {
		for (volatile int turn = 0; turn < 200000; turn++)
			;
		used = clock() / (CLOCKS_PER_SEC / 1000);
		lseek(file, 0, SEEK_SET);
		dprintf(file, "%ld\n", used);
	}
}

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void *compute(void *until)
{
	while (now() < *(double *)until)
		for (volatile int turn = 0; turn < 100000; turn++)
			;
	return NULL;
}

static void work(const char *mib, const char *seconds, int threads)
{
	static double until;
	pthread_t thread;
	void *memory = touch_pages(bytes_of(mib), MAP_PRIVATE);
	until = now() + atof(seconds);
	while (--threads > 0)
		if (pthread_create(&thread, NULL, compute, &until))
			errx(1, "pthread_create");
	compute(&until);
	/* Giving it back takes CPU time too, which the printed figure must include. */
	munmap(memory, bytes_of(mib));
	fprintf(stderr, "%ld\n", clock() / (CLOCKS_PER_SEC / 1000));
}

static void thrash(size_t size, const char *seconds)
{
	double until = now() + atof(seconds);
	volatile char *memory = touch_pages(size, MAP_PRIVATE);
	for (size_t at = 0; now() < until; at = (at + 17 * PAGE) % size)
		memory[at]++;
}

static void swarm(int count)
{
	for (char name[16]; count > 0; count--, wait(NULL))
		if (fork() == 0)
			_exit(snprintf(name, sizeof name, "short%d", count) < 0 || prctl(PR_SET_NAME, name));
}

int main(int count, char **word)
{
	if (count == 4 && !strcmp(word[1], "hold")) {
		touch(word[2]);
		rest(word[3]);
	} else if (count == 5 && !strcmp(word[1], "share")) {
		touch(word[2]);
		share(word[3], atoi(word[4]));
	} else if (count == 6 && !strcmp(word[1], "together")) {
		touch(word[2]);
		meet(atoi(word[4]), word[5]);
		rest(word[3]);
	} else if (count == 6 && !strcmp(word[1], "spike")) {
		spike(bytes_of(word[2]), word[3], atoi(word[4]), word[5]);
	} else if (count == 4 && !strcmp(word[1], "huge")) {
		huge(bytes_of(word[2]), word[3]);
	} else if (count == 4 && !strcmp(word[1], "map")) {
		map(word[2]);
		rest(word[3]);
	} else if (count == 4 && !strcmp(word[1], "spin")) {
		spin(atof(word[2]), word[3]);
	} else if (count == 5 && !strcmp(word[1], "work")) {
		work(word[2], word[3], atoi(word[4]));
	} else if (count == 4 && !strcmp(word[1], "thrash")) {
		thrash(bytes_of(word[2]), word[3]);
	} else if (count == 4 && !strcmp(word[1], "rename")) {
		prctl(PR_SET_NAME, word[2]);
		work("1", word[3], 1);
	} else if (count == 3 && !strcmp(word[1], "swarm")) {
		swarm(atoi(word[2]));
	} else {
		errx(2, "wrong usage: see the top of load.c");
	}
	return 0;
}
