/* A server and its clients. An ADDRESS is an IP address and a port, or a path or an @abstract name and `-`.
 *   peer serve|udp-serve ADDRESS   writes its port to the file `port`, and answers all comers until it is killed
 *   peer get ADDRESS               prints the answer
 *   peer HOW ADDRESS               sends a datagram by sendto, sendmsg, sendmmsg or connect, and prints the answer
 *   peer outlive ADDRESS           connects UDP to its own socket there, closes that, and then sends again and again
 *   peer stall ADDRESS             connects to its own listener there, which is full, closes that, and waits
 *   peer share ADDRESS             binds UDP with the options that share a port
 *   peer pass - -                  from a second thread, sends a descriptor and a megabyte over a Unix socket
 *   peer segment KEY -            makes System V shared memory, attaches it and prints its id
 *   peer attach ID -              attaches that segment; `remove` removes it
 *   peer tty - -                   writes to /dev/tty in a terminal of its own */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <pty.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/shm.h>
#include <sys/un.h>
#include <unistd.h>

#define IS(name) (!strcmp(action, name))
#define ANSWER "HTTP/1.0 200 OK\r\n\r\nhello\n"

static union { struct sockaddr any; struct sockaddr_in in; struct sockaddr_in6 in6; struct sockaddr_un un; } to;
static socklen_t size;
static char bytes[1 << 20];

static long must(long result) {
    if (result < 0) perror("peer"), exit(1);
    return result;
}

static void parse(const char *host, const char *port) {
    struct addrinfo *found;
    if (*port == '-') {
        to.un.sun_family = AF_UNIX;
        strcpy(to.un.sun_path, host);
        if (*host == '@') to.un.sun_path[0] = 0;
        size = offsetof(struct sockaddr_un, sun_path) + strlen(host);
    } else if (!getaddrinfo(host, port, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found))
        memcpy(&to, found->ai_addr, size = found->ai_addrlen);
}

static int bound(int type) {
    int server = must(socket(to.any.sa_family, type, 0));
    must(setsockopt(server, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
    must(bind(server, &to.any, size));
    if (type == SOCK_STREAM) must(listen(server, 8));
    getsockname(server, &to.any, &size);
    return server;
}

static void announce(void) {
    FILE *file = fopen("port", "w");
    fprintf(file, "%d", ntohs(to.in.sin_port));
    fclose(file);
}

static void *pass(void *socket) {
    union { struct cmsghdr header; char all[CMSG_SPACE(sizeof(int))]; } control = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    *(int *)CMSG_DATA(&control.header) = open("README.md", O_RDONLY);
    struct iovec parts[] = {{bytes, 1000}, {bytes, sizeof bytes - 1000}};
    struct msghdr message = {NULL, 0, parts, 2, &control, sizeof control};
    if (must(sendmsg(*(int *)socket, &message, 0)) != sizeof bytes) exit(2);
    close(*(int *)socket);
    return NULL;
}

int main(int count, char **words) {
    const char *action = words[1];
    parse(words[2], words[3]);
    if (IS("serve")) {
        int server = bound(SOCK_STREAM);
        announce();
        for (int client;; close(client))
            if (read(client = must(accept(server, NULL, NULL)), bytes, 4096) > 0) send(client, ANSWER, strlen(ANSWER), MSG_NOSIGNAL);
    }
    if (IS("udp-serve")) {
        int server = bound(SOCK_DGRAM);
        for (announce();; sendto(server, "hello\n", 6, 0, &to.any, size)) must(recvfrom(server, bytes, 99, 0, &to.any, &size));
    }
    if (IS("stall")) {
        int server = bound(SOCK_STREAM), client;
        for (int i = 0; i < 12; i++) connect(client = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), &to.any, size);
        close(server);
        announce();
        poll(&(struct pollfd){client, POLLOUT}, 1, -1);
        while (access("go", F_OK)) usleep(1000);
        return 0;
    }
    if (IS("segment")) {
        int id = must(shmget(atoi(words[2]), 4096, IPC_CREAT | IPC_EXCL | 0600));
        must((long)shmat(id, NULL, 0));
        return printf("%d", id) < 0;
    }
    if (IS("attach")) return must((long)shmat(atoi(words[2]), NULL, 0)) < 0;
    if (IS("remove")) return must(shmctl(atoi(words[2]), IPC_RMID, NULL));
    if (IS("share")) return bound(SOCK_DGRAM) < 0;
    if (IS("outlive")) {
        int server = bound(SOCK_DGRAM), client = socket(AF_INET, SOCK_DGRAM, 0);
        must(connect(client, &to.any, size));
        close(server);
        for (announce(); access("go", F_OK); usleep(1000)) write(client, "leak", 4);
        write(client, "leak", 4);
        write(client, "leak", 4);
        return 0;
    }

    alarm(20);
    if (IS("tty")) {
        int terminal;
        if (!must(forkpty(&terminal, NULL, NULL, NULL))) return write(open("/dev/tty", O_WRONLY), "hello", 5) < 0;
        return must(write(1, bytes, must(read(terminal, bytes, 99)))) < 0;
    }
    if (IS("pass")) {
        int pair[2];
        pthread_t thread;
        union { struct cmsghdr header; char all[CMSG_SPACE(sizeof(int))]; } control;
        socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
        pthread_create(&thread, NULL, pass, pair + 1);
        long total = must(recvmsg(*pair, &(struct msghdr){NULL, 0, &(struct iovec){bytes, 1}, 1, &control, sizeof control}, 0));
        for (long got; (got = must(read(*pair, bytes, sizeof bytes)));) total += got;
        write(1, bytes, must(read(*(int *)CMSG_DATA(&control.header), bytes, 99)));
        return total != sizeof bytes;
    }

    int client = must(socket(to.any.sa_family, IS("get") ? SOCK_STREAM : SOCK_DGRAM, 0));
    struct mmsghdr message = {{&to, size, &(struct iovec){"ping", 4}, 1}};
    if (IS("get") || IS("connect")) must(connect(client, &to.any, size)), must(write(client, "ping", 4));
    if (IS("sendto")) must(sendto(client, "ping", 4, 0, &to.any, size));
    if (IS("sendmsg")) must(sendmsg(client, &message.msg_hdr, 0));
    if (IS("sendmmsg") && (must(sendmmsg(client, &message, 1, 0)) != 1 || message.msg_len != 4)) return 2;
    if (count > 4) return 0;
    long got = must(read(client, bytes, 99));
    return write(1, bytes + got - 6, 6) != 6;
}
