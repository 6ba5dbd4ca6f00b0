/* Things for the jail to allow or to stop. Each is bounded in count and time, even if no limit holds. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MB (1L << 20)
#define PATIENCE 30
#define TRY(name, call) printf("%s %s\n", name, (call) == -1 ? strerrorname_np(errno) : "done")

static long number;

static void *fill(long size, int sharing) {
    return memset(mmap(NULL, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0), 1, size);
}

static void *hold(void *unused) {
    fill(number * MB, MAP_PRIVATE);
    exit(sleep(PATIENCE));
}

static void spin(double seconds) {
    while (clock() < seconds * CLOCKS_PER_SEC) {}
    _exit(0);
}

/* A name that starts with @ is abstract. */
static socklen_t local_address(struct sockaddr_un *address, const char *name) {
    *address = (struct sockaddr_un){AF_UNIX};
    strcpy(address->sun_path, name);
    if (name[0] == '@') address->sun_path[0] = 0;
    return offsetof(struct sockaddr_un, sun_path) + strlen(name);
}

static struct sockaddr_un changing = {AF_UNIX};

static void *alternate(void *names) {
    for (time_t end = time(NULL) + PATIENCE; time(NULL) < end;)
        for (int i = 0; i < 2; i++) strcpy(changing.sun_path, ((char **)names)[i]), sched_yield();
    return NULL;
}

int main(int count, char **words) {
#define IS(name) (strcmp(words[1], name) == 0)
    number = count > 2 ? atol(words[2]) : 0;
    struct sockaddr_un local;
    if (IS("touch")) {
        fill(number * MB, MAP_PRIVATE);
    } else if (IS("hold")) {
        hold(NULL);
    } else if (IS("hold-in-children")) {
        for (int i = 0; i < 4; i++) if (!fork()) hold(NULL);
        sleep(PATIENCE);
    } else if (IS("hold-in-thread")) {
        pthread_t thread;
        pthread_create(&thread, NULL, hold, NULL);
        if (!fork()) hold(NULL);
        pthread_exit(NULL);
    } else if (IS("hold-shared")) {
        for (int i = 0; i < number; i++) madvise(fill(MB, MAP_SHARED), MB, MADV_DONTNEED);
        sleep(PATIENCE);
    } else if (IS("hold-system-v")) {
        for (int i = 0; i < number; i++) shmdt(memset(shmat(shmget(IPC_PRIVATE, MB, 0600), NULL, 0), 1, MB));
        sleep(PATIENCE);
    } else if (IS("share-by-fork")) {
        fill(number * MB, MAP_PRIVATE);
        for (int i = 0; i < 4; i++) if (!fork()) _exit(usleep(200000));
        while (wait(NULL) > 0) {}
        if (!vfork()) _exit(usleep(200000));
    } else if (IS("spin-in-turns")) {
        if (number) signal(SIGCHLD, SIG_IGN);
        for (int i = 0; i < 20; i++) fork() ? wait(NULL) : spin(0.25);
    } else if (IS("fork")) {
        /* Every process forks for as long as it can, to 2 ** number in all. The survivors each print a dot. */
        for (int i = 0; i < number && fork() != -1; i++) {}
        write(1, ".", 1);
        close(1);
        sleep(PATIENCE);
    } else if (IS("tcp")) {
        struct sockaddr_in address = {AF_INET, htons(number), {htonl(INADDR_LOOPBACK)}};
        int server = socket(AF_INET, SOCK_STREAM, 0);
        if (count > 3) bind(server, (void *)&address, sizeof address), listen(server, 1);
        TRY("connect", connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&address, sizeof address));
    } else if (IS("stream")) {
        socklen_t size = local_address(&local, words[2]);
        int server = socket(AF_UNIX, SOCK_STREAM, 0);
        if (count > 3) bind(server, (void *)&local, size), listen(server, 1);
        TRY("connect", connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&local, size));
    } else if (IS("datagram")) {
        int pair[2] = {-1, -1};
        socketpair(AF_UNIX, SOCK_DGRAM, 0, pair);
        TRY("send", sendto(pair[0], "x", 1, 0, (void *)&local, local_address(&local, words[2])));
    } else if (IS("race")) {
        /* One thread keeps changing the address, between the run's own socket and another, while this one connects. */
        pthread_t thread;
        int server = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0), connected = 0;
        bind(server, (void *)&local, local_address(&local, words[2])), listen(server, 1);
        pthread_create(&thread, NULL, alternate, words + 2);
        for (int i = 0; i < 500; i++) {
            int client = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
            connected += connect(client, (void *)&changing, sizeof changing) == 0;
            close(client), close(accept(server, NULL, NULL)), usleep(100);
        }
        printf("%d\n", connected);
    } else if (IS("trace")) {
        TRY("signal", kill(number, 0));
        TRY("trace", ptrace(PTRACE_ATTACH, number, 0, 0));
    } else if (IS("type")) {
        TRY("type", ioctl(0, TIOCSTI, "x"));
        TRY("disguised", syscall(SYS_ioctl, 0, TIOCSTI | 1L << 32, "x"));
        TRY("open", open("/dev/tty", O_RDWR));
    } else if (IS("risky")) {
        TRY("unshare", unshare(CLONE_NEWUSER));
        TRY("clone", syscall(SYS_clone, CLONE_NEWUSER | CLONE_FS, 0, 0, 0, 0));
        TRY("traceme", ptrace(PTRACE_TRACEME, 0, 0, 0));
        TRY("vsock", socket(AF_VSOCK, SOCK_STREAM, 0));
#define RAW(name) TRY(#name, syscall(SYS_##name, 0, 0, 0, 0, 0, 0))
        RAW(mount); RAW(bpf); RAW(keyctl); RAW(perf_event_open); RAW(io_uring_setup); RAW(userfaultfd);
        RAW(memfd_create); RAW(process_vm_readv); RAW(open_by_handle_at); RAW(clone3);
    } else {
        return 2;
    }
    return 0;
}
