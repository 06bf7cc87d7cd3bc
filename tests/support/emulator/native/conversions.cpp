// `cvt`, between all kinds of numbers.
#include <limits>

#include "warp.h"

namespace {

template <class To, class From>
void convert(const string& rounding, auto function) {
    elementwise<To, From>("cvt" + rounding + ftz<To, From>() + suffix<To>() + suffix<From>(), function);
}

constexpr auto same = [](auto value) { return value; };

// A float outside an integer's range gives the nearest end of it, and NaN gives 0.
template <class To>
auto saturate(double whole) {
    if constexpr (!std::is_integral_v<To>) return whole;
    else {
        using Range = std::numeric_limits<To>;
        if (whole != whole) return To(0);
        return whole <= Range::min() ? Range::min() : whole >= Range::max() ? Range::max() : To(whole);
    }
}

template <class To, class From>
void define_rounding_to_whole() {
    convert<To, From>(".rzi", [](double x) { return saturate<To>(std::trunc(x)); });
    convert<To, From>(".rni", [](double x) { return saturate<To>(std::nearbyint(x)); });
    convert<To, From>(".rmi", [](double x) { return saturate<To>(std::floor(x)); });
    convert<To, From>(".rpi", [](double x) { return saturate<To>(std::ceil(x)); });
}

template <class Narrow, class Wide>
void define_between_floats() {
    convert<Wide, Narrow>("", same);
    convert<Narrow, Wide>(".rn", same);
}

}  // namespace

void define_conversions() {
    for_types<u8, u16, u32, u64, s8, s16, s32, s64>([]<class Integer> {
        for_types<u8, u16, u32, u64, s8, s16, s32, s64>([]<class To> { convert<To, Integer>("", same); });
        for_types<_Float16, float, Flushed, double>([]<class Float> {
            convert<Float, Integer>(".rn", same);
            define_rounding_to_whole<Integer, Float>();
        });
    });
    for_types<float, Flushed, double>([]<class Float> {
        define_rounding_to_whole<Float, Float>();
        define_between_floats<_Float16, Float>();
    });
    define_between_floats<float, double>();
    define_between_floats<Flushed, double>();
    define_between_floats<BFloat, float>();
    convert<Flushed, Flushed>("", same);
    convert<double, BFloat>("", same);
    elementwise<u32, float, float>("cvt.rn.f16x2.f32", [](float high, float low) {
        return to_bits<_Float16>(high) << 16 | to_bits<_Float16>(low);
    });
}
