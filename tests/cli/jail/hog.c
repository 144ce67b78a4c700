/* hog KIND AMOUNT [CHILDREN]: takes memory (in MiB), threads or processor time (in tenths of a second), in each of
 * CHILDREN processes. Each then waits until the file `go` exists. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define IS(name) (!strcmp(kind, name))

static void *wait_for_go(void *unused) {
    while (access("go", F_OK)) usleep(20000);
    return unused;
}

static char *map(size_t bytes, int flags, int file) {
    char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags | MAP_NORESERVE, file, 0);
    if (start == MAP_FAILED) exit(2);
    return start;
}

static void *fill_and_wait(void *bytes) {
    memset(map((size_t)bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1), 1, (size_t)bytes);
    exit(wait_for_go(NULL) != NULL);
}

static int fill_file(int file, size_t bytes) {
    static char block[1 << 20];
    for (size_t done = 0; done < bytes; done += sizeof block)
        if (write(file, block, sizeof block) < 0) exit(2);
    return file;
}

static void take(const char *kind, size_t amount) {
    size_t bytes = amount << 20;
    pthread_t thread;
    if (IS("reserve")) map(bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (IS("private")) memset(map(bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1), 1, bytes);
    if (IS("shared")) memset(map(bytes, MAP_SHARED | MAP_ANONYMOUS, -1), 1, bytes);
    if (IS("memfd")) fill_file(memfd_create("hog", 0), bytes);
    if (IS("mapped-memfd")) memset(map(bytes, MAP_SHARED, fill_file(memfd_create("hog", 0), bytes)), 1, bytes);
    if (IS("shm")) close(fill_file(shm_open("hog", O_CREAT | O_RDWR, 0600), bytes));
    if (IS("headless") && !pthread_create(&thread, NULL, fill_and_wait, (void *)bytes)) pthread_exit(NULL);
    if (IS("threads"))
        while (amount--) pthread_create(&thread, NULL, wait_for_go, NULL);
    if (IS("spin"))
        while (clock() < (clock_t)amount * CLOCKS_PER_SEC / 10) {}
    if (IS("files"))
        while (amount--)
            if (open("/dev/null", O_RDONLY) < 0) perror("open"), exit(1);
}

int main(int count, char **words) {
    const char *kind = words[1];
    size_t amount = atol(words[2]);
    signal(SIGTERM, SIG_IGN);
    if (IS("inherited")) take("private", amount);
    for (int children = count > 3 ? atoi(words[3]) : 1; children > 0; children--)
        if (!fork()) {
            setsid();
            take(kind, amount);
            wait_for_go(NULL);
            return 0;
        }
    int status, worst = 0;
    while (wait(&status) > 0) worst |= status;
    return worst != 0;
}
