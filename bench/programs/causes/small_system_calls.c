// Writes records of 16 bytes to a file.
#include <unistd.h>

#include "common.h"

int main(void) {
    FILE *file = tmpfile();
    uint64_t state = 1, written = 0;
    for (uint64_t i = 0; file && i < 400000; i++) {
        uint64_t record[2] = {i, draw(&state)};
#ifdef MENDED
        written += fwrite(record, 1, sizeof record, file);
#else
        written += write(fileno(file), record, sizeof record); // planted
#endif
    }
    printf("%lu\n", written);
}
