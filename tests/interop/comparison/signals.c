/* signals SCENE: does one thing while signals come, and prints how it went. No handler here restarts calls. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile sig_atomic_t heard, value;
static pthread_barrier_t start;

static void hear(int signal, siginfo_t *info, void *context) {
    heard++;
    value = info->si_value.sival_int;
}

static void handle(int signal) {
    sigaction(signal, &(struct sigaction){.sa_sigaction = hear, .sa_flags = SA_SIGINFO}, NULL);
}

static void tick_every(int microseconds) {
    handle(SIGALRM);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
}

/* Returns how many operations failed. */
static long use_files(const char *name) {
    long failures = 0;
    for (int round = 0; round < 300 || heard < 100; round++) {
        int file = open(name, O_WRONLY | O_CREAT | O_EXCL, 0600);
        failures += file < 0 || flock(file, LOCK_EX | LOCK_NB) || close(file);
        failures += access(name, W_OK) || chmod(name, 0644) || unlink(name);
        failures += mkdir(name, 0700) != 0;
        DIR *folder = opendir(name);
        failures += !folder || closedir(folder);
        failures += rmdir(name) != 0;
        failures += close(socket(AF_UNIX, SOCK_STREAM, 0)) != 0;
        failures += sigaction(SIGUSR2, &(struct sigaction){.sa_handler = SIG_IGN}, NULL) != 0;
    }
    return failures;
}

static void *use_files_later(void *name) {
    pthread_barrier_wait(&start);
    return (void *)use_files(name);
}

static void report(int result) {
    puts(result < 0 ? strerror(errno) : "ok");
}

int main(int argc, char **argv) {
    int ends[2];
    char byte;
    if (argc < 2 || pipe(ends)) return 2;
#define IS(name) (!strcmp(argv[1], name))
    if (IS("timer")) {
        tick_every(1000);
        printf("%ld failures\n", use_files("a"));
    } else if (IS("threads")) {
        /* One thread starts before the handler is set and one after. Only they get the signal. */
        pthread_t early, late;
        void *failures[2];
        sigset_t alarm;
        pthread_barrier_init(&start, NULL, 3);
        pthread_create(&early, NULL, use_files_later, "a");
        tick_every(1000);
        pthread_create(&late, NULL, use_files_later, "b");
        sigemptyset(&alarm);
        sigaddset(&alarm, SIGALRM);
        pthread_sigmask(SIG_BLOCK, &alarm, NULL);
        pthread_barrier_wait(&start);
        pthread_join(early, &failures[0]);
        pthread_join(late, &failures[1]);
        printf("%ld failures\n", (long)failures[0] + (long)failures[1]);
    } else if (IS("child")) {
        handle(SIGALRM);
        if (fork()) return wait(NULL) < 0;
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
        printf("%ld failures\n", use_files("a"));
    } else if (IS("waits")) {
        mkfifo("fifo", 0600);
        int held = open("notes.txt", O_RDONLY), other = open("notes.txt", O_RDONLY);
        flock(held, LOCK_EX);
        tick_every(20000);
        report(read(ends[0], &byte, 1));
        report(pause());
        report(flock(other, LOCK_EX));
        report(open("fifo", O_RDONLY));
        report(open("fifo", O_WRONLY));
    } else if (IS("ignored")) {
        /* A child's end, whose signal is ignored, must not end the wait. */
        int events = epoll_create1(0);
        handle(SIGINT);
        epoll_ctl(events, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){.events = EPOLLIN});
        if (!fork()) _exit(usleep(50000));
        if (!fork()) _exit(usleep(200000) + write(ends[1], "x", 1));
        report(epoll_wait(events, &(struct epoll_event){0}, 1, -1));
    } else if (IS("queued")) {
        handle(SIGRTMIN + 1);
        sigqueue(getpid(), SIGRTMIN + 1, (union sigval){42});
        printf("%d with %d\n", heard, value);
    } else if (IS("job-control")) {
        int status;
        handle(SIGINT);
        pid_t child = fork();
        if (!child) _exit(raise(SIGSTOP) + write(ends[1], "x", 1) + pause());
        waitpid(child, &status, WUNTRACED);
        usleep(50000);
        fcntl(ends[0], F_SETFL, O_NONBLOCK);
        printf("stopped by %d, wrote %d\n", WSTOPSIG(status), read(ends[0], &byte, 1) > 0);
        kill(child, SIGCONT);
        waitpid(child, &status, WCONTINUED);
        printf("continued %d\n", WIFCONTINUED(status));
        kill(child, SIGTERM);
        waitpid(child, &status, 0);
        printf("ended by %d\n", WTERMSIG(status));
    } else {
        return 2;
    }
    return 0;
}
