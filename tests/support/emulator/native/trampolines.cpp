// C functions that call Python ones. Unlike callbacks from ctypes, they pass exceptions on.
//
// They stand in for functions whose arguments are all integers or pointers. Each hands over twelve
// machine words, and `patching.py` keeps those that its function really has.
#include <array>
#include <cstdint>
#include <utility>

extern "C" {
void* PyObject_CallFunction(void* callable, const char* format, ...);
long PyLong_AsLong(void* object);
void Py_DecRef(void* object);
}

namespace {

using Word = intptr_t;

struct Target {
    void* callable;
    bool returns_object;
};
constexpr int MAX_TARGETS = 96;
Target targets[MAX_TARGETS];
int n_targets;
thread_local int current_device;

template <int I>
Word trampoline(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k, Word l) {
    void* result = PyObject_CallFunction(targets[I].callable, "nnnnnnnnnnnn", a, b, c, d, e, f, g, h, i, j, k, l);
    if (targets[I].returns_object) return Word(result);
    if (!result) return -1;
    Word number = PyLong_AsLong(result);
    Py_DecRef(result);
    return number;
}

constexpr auto TRAMPOLINES = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{trampoline<I>...};
}(std::make_integer_sequence<int, MAX_TARGETS>{});

}  // namespace

extern "C" int get_device() { return current_device; }
extern "C" void set_device(int device) { current_device = device; }

// The caller keeps `callable` alive.
extern "C" void* trampoline_to(void* callable, bool returns_object) {
    auto function = TRAMPOLINES.at(n_targets);
    targets[n_targets++] = {callable, returns_object};
    return reinterpret_cast<void*>(function);
}
