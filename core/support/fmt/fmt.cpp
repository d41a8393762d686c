// The part of fmt that is not a template. Compiled here once, it saves every other unit 5 seconds.
// fmt's own library is not linked, since LibTorch exports the symbols of another version.
#include <fmt/format-inl.h>

FMT_BEGIN_NAMESPACE
namespace detail {

template auto dragonbox::to_decimal(float) noexcept -> dragonbox::decimal_fp<float>;
template auto dragonbox::to_decimal(double) noexcept -> dragonbox::decimal_fp<double>;
template auto thousands_sep_impl(locale_ref) -> thousands_sep_result<char>;
template auto decimal_point_impl(locale_ref) -> char;

}  // namespace detail

using namespace detail;  // where older versions have locale_ref
template auto locale_ref::get<std::locale>() const -> std::locale;

FMT_END_NAMESPACE
