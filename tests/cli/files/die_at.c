// Preloaded, it kills its process as that syncs a file in the folder DIE_IN, or with DIE_AT=rename, as it renames a draft.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void die_if(const char *step, int fd) {
    char link[64], path[4096] = "";
    const char *folder = getenv("DIE_IN");
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) > 0 && !strcmp(step, getenv("DIE_AT")) && !strncmp(path, folder, strlen(folder)))
        kill(getpid(), SIGKILL);
}

int fdatasync(int fd) {
    die_if("sync", fd);
    return syscall(SYS_fdatasync, fd);
}

int renameat(int from_folder, const char *from, int to_folder, const char *to) {
    die_if("rename", from_folder);
    return syscall(SYS_renameat2, from_folder, from, to_folder, to, 0);
}
