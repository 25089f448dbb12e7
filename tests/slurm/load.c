/* Loads whose true use is known, for the tests and the benchmarks.
 *
 *   load hold MIB SECONDS              touch that much memory, and keep it for that long
 *   load share MIB SECONDS PROCESSES   the same, shared by that many forked processes
 *   load together MIB SECONDS COUNT FILE   the same, counted from when COUNT loads have noted in FILE that they hold it
 *   load map FILE SECONDS              map a file and read all of it
 *   load spin SECONDS FILE             use that much CPU time, and keep the milliseconds so far in FILE
 */

#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096 };

static void rest(const char *seconds) { usleep(atof(seconds) * 1e6); }

static int open_or_die(const char *path, int flags)
{
	int file = open(path, flags, 0644);
	if (file < 0)
		err(1, "%s", path);
	return file;
}

static void touch(const char *mib)
{
	size_t size = (size_t)atol(mib) << 20;
	volatile char *memory = malloc(size);
	if (!memory)
		err(1, "malloc");
	for (size_t at = 0; at < size; at += PAGE)
		memory[at] = 1;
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
	} else if (count == 4 && !strcmp(word[1], "map")) {
		map(word[2]);
		rest(word[3]);
	} else if (count == 4 && !strcmp(word[1], "spin")) {
		spin(atof(word[2]), word[3]);
	} else {
		errx(2, "wrong usage: see the top of load.c");
	}
	return 0;
}
