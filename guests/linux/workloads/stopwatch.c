/* stopwatch TAG RESULT_FILE COMMAND: times a shell command, for `penumbra bench`.
 *
 * It prints "TAG begin" before the command and "TAG end status=N ns=N" after it. The second line
 * also goes into the file, from where it can be had again if the serial line loses it. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#define NS_PER_SECOND INT64_C(1000000000)
#define CANNOT_RUN    127
#define KILLED_BY     128 /* plus the signal, as a shell has it */

static int64_t now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * NS_PER_SECOND + time.tv_nsec;
}

static int run(const char *command)
{
    pid_t child = vfork(); /* NOLINT(clang-analyzer-security.insecureAPI.vfork): it only execs */
    int status;

    if (!child) {
        execl("/bin/sh", "sh", "-c", command, NULL);
        _exit(CANNOT_RUN);
    }
    if (child < 0 || waitpid(child, &status, 0) != child)
        return CANNOT_RUN;
    return WIFEXITED(status) ? WEXITSTATUS(status) : KILLED_BY + WTERMSIG(status);
}

static void report(FILE *file, const char *tag, int status, int64_t elapsed)
{
    (void)fprintf(file, "%s end status=%d ns=%" PRId64 "\n", tag, status, elapsed);
    (void)fflush(file);
}

int main(int count, char **arguments)
{
    FILE *result = count == 4 ? fopen(arguments[2], "we") : NULL;

    if (!result) {
        (void)fprintf(stderr, "usage: stopwatch TAG RESULT_FILE COMMAND\n");
        return 2;
    }
    /* Written first, so that the file has its page even if the command fills the file system. */
    report(result, "unfinished", 0, 0);
    rewind(result);

    printf("%s begin\n", arguments[1]);
    (void)fflush(stdout);
    tcdrain(STDOUT_FILENO); /* keeps the serial port's interrupts out of the time */

    int64_t start = now();
    int status = run(arguments[3]);
    int64_t elapsed = now() - start;

    report(stdout, arguments[1], status, elapsed);
    tcdrain(STDOUT_FILENO);
    report(result, arguments[1], status, elapsed);
    return fclose(result) != 0;
}
