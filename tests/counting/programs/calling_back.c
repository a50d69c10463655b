void kept_in_library(void (*function)(void)) {
    for (int i = 0; i < 7; i++) function();
}
