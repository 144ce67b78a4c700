/* Makes COUNT random file operations in the current folder: shuffle SEED COUNT [plain].
 *
 * Names are few, so that operations meet each other's files. An operation that fails is part of the
 * sequence too. With `plain`, no hard links are made. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SLOTS = 4, PATH_BYTES = 512 };

static const char *NAMES[] = {"a", "b", "c", "d\xff e\n"};
static const mode_t MODES[] = {0755, 0700, 0644, 0600, 0444, 0555, 0200, 0777, 0};

static unsigned long long state;
static int held[SLOTS] = {-1, -1, -1, -1};
static char *mapped[SLOTS];

static unsigned below(unsigned bound) {
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (state >> 33) % bound;
}

/* Now and then a path lies in a folder that undo leaves out, or in the jail's own. */
static void pick(char *path) {
    const char *scratch = getenv("TMPDIR");
    unsigned place = below(20);
    strcpy(path, place == 0 ? "node_modules" : place == 1 && scratch ? scratch : ".");
    for (unsigned depth = 1 + below(2) + (below(4) == 0); depth > 0; depth--) {
        strcat(path, "/");
        strcat(path, NAMES[below(4)]);
    }
}

/* Tries for a path whose folder exists, and which exists itself if that is wanted. */
static void pick_likely(char *path, int should_exist) {
    struct stat status;
    for (int tries = 0; tries < 20; tries++) {
        pick(path);
        if (lstat(path, &status) == 0) return;
        *strrchr(path, '/') = 0;
        int has_folder = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
        path[strlen(path)] = '/';
        if (has_folder && !should_exist) return;
    }
}

static void scribble(int file) {
    char text[32];
    int length = sprintf(text, "%u\n", below(1 << (1 + below(24))));
    if (write(file, text, length) < 0) return;
}

static void write_to(const char *path, int flags) {
    int file = open(path, O_WRONLY | O_NONBLOCK | flags, 0644);
    scribble(file);
    close(file);
}

static void map(const char *path, unsigned slot) {
    int file = open(path, O_RDWR | O_NONBLOCK);
    char *memory = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory != MAP_FAILED) mapped[slot] = memory;
    close(file);
}

/* The kernel does the write, so a file that has shrunk gives an error and no signal. */
static void write_mapping(char *memory) {
    int ends[2];
    char letter = 'A' + below(26);
    if (!memory || pipe(ends) < 0) return;
    if (write(ends[1], &letter, 1) == 1 && read(ends[0], memory, 1) < 0) letter = 0;
    close(ends[0]);
    close(ends[1]);
}

static int operate(int links) {
    char path[PATH_BYTES], other[PATH_BYTES], through[64];
    unsigned slot = below(SLOTS);
    pick_likely(path, below(3) > 0);
    pick_likely(other, 0);
    sprintf(through, "/proc/self/fd/%d", held[slot]);

    switch (below(27)) {
    case 0: case 1: case 2: write_to(path, O_CREAT | O_TRUNC); return 0;
    case 3: write_to(path, O_CREAT | O_APPEND); return 0;
    case 4: write_to(path, 0); return 0;
    case 5: return truncate(path, below(8));
    case 6: case 7: return unlink(path);
    case 8: case 9: case 10: return mkdir(path, 0755);
    case 11: return rmdir(path);
    case 12: case 13: case 14: return rename(path, other);
    case 15: return renameat2(AT_FDCWD, path, AT_FDCWD, other, RENAME_EXCHANGE);
    case 16: case 17: return links ? link(path, other) : 0;
    case 18: return below(4) ? symlink(NAMES[below(4)], path) : mkfifo(path, 0640);
    case 19: return chmod(path, MODES[below(below(3) ? 2 : 9)]);
    case 20: {
        int file = open(path, (below(3) ? O_RDWR : O_RDONLY) | O_NONBLOCK);
        if (file >= 0) close(held[slot]), held[slot] = file;
        return 0;
    }
    case 21: scribble(held[slot]); return below(4) ? 0 : ftruncate(held[slot], below(8));
    case 22: map(path, slot); return 0;
    case 23: write_mapping(mapped[slot]); return 0;
    case 24: return below(2) ? fchmod(held[slot], 0750) : (write_to(through, O_TRUNC), 0);
    case 25: return links ? linkat(AT_FDCWD, through, AT_FDCWD, path, AT_SYMLINK_FOLLOW) : 0;
    default: {
        int file = open(".", O_TMPFILE | O_WRONLY, 0664);
        sprintf(through, "/proc/self/fd/%d", file);
        scribble(file);
        linkat(AT_FDCWD, through, AT_FDCWD, path, AT_SYMLINK_FOLLOW);
        return close(file);
    }
    }
}

int main(int count, char **words) {
    if (count < 3) return 2;
    state = strtoull(words[1], NULL, 10);
    /* One run in eight lasts for long enough that its files are looked at halfway. */
    int rest = atoi(words[2]), pause_at = below(8) ? -1 : rest / 2;
    for (; rest > 0; rest--) {
        operate(count == 3);
        if (rest == pause_at) usleep(300000);
    }
    return 0;
}
