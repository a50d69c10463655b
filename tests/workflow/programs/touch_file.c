// Does $ACTION to $FILE, so that no argument names the file.
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(void) {
    const char *action = getenv("ACTION"), *file = getenv("FILE");
    char byte;
    if (!strcmp(action, "append"))
        return write(open(file, O_WRONLY | O_APPEND | O_CREAT, 0644), "row\n", 4) != 4;
    int fd = open(file, O_RDWR);
    if (read(fd, &byte, 1) != 1)
        return 1;
    byte++;
    return !strcmp(action, "update") && pwrite(fd, &byte, 1, 0) != 1;
}
