// Work for the compiler: the standard library's templates.
#include <algorithm>
#include <iostream>
#include <map>
#include <regex>
#include <string>
#include <vector>

int main(int count, char **arguments) {
    std::vector<std::string> words(arguments, arguments + count);
    std::sort(words.begin(), words.end());
    std::map<std::string, int> lengths;
    for (const auto &word : words) lengths[word] += word.size();
    for (const auto &[word, length] : lengths) std::cout << word << ' ' << length << '\n';
}

// More work: -DCOPIES=N instantiates the same templates for N more types.
#ifdef COPIES
template <int N> struct Word : std::string {
    using std::string::string;
};

template <int N> void print_lengths(int count, char **arguments) {
    std::vector<Word<N>> words(arguments, arguments + count);
    std::sort(words.begin(), words.end());
    std::map<Word<N>, int> lengths;
    for (const auto &word : words) lengths[word] += word.size() + N;
    for (const auto &[word, length] : lengths) std::cout << word << ' ' << length << '\n';
    if constexpr (N > 1) print_lengths<N - 1>(count, arguments);
}

template void print_lengths<COPIES>(int, char **);
#endif
