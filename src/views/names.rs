//! Functions' names, shortened to what tells them apart.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex_lite::Regex;
use unicode_width::UnicodeWidthStr;

use super::format::cut;

/// What all the kernels of a library have in their names.
const FILLERS: [&str; 4] = [
    "(anonymous namespace)::",
    "at::native::",
    "generated_fort_native_",
    "execute_segment_k_off_",
];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// A function's name in at most `width` columns. Parameters, and the scopes of template
/// arguments, give way first; then the arguments, the most deeply nested before the others; then
/// the outer namespaces; then the end. A kernel that only runs a functor keeps the functor.
pub(crate) fn short_name(name: &str, width: usize) -> Cow<'_, str> {
    if name.width() <= width {
        return name.into();
    }
    let name = name.trim_start_matches("void ").to_owned();
    let name = FILLERS.iter().fold(name, |name, it| name.replace(it, ""));
    let plain = without_trait(rewrite_nested(&name, 0, |bracket, inside| match bracket {
        '<' => plain_arguments(inside),
        _ => "…".to_owned(),
    }));
    let fits = |name: &String| name.width() <= width;
    if fits(&name) {
        return name.into();
    }
    if let Some((launcher, functor)) = functor(&plain) {
        let bare = |name: &str| {
            ["_kernel", "_cuda", "CUDAKernelImpl"]
                .iter()
                .fold(name.to_owned(), |name, it| name.replace(it, ""))
        };
        let (short, functor_alone) = (bare(launcher), bare(functor));
        let shorter = [
            format!("{launcher}<{functor}>"),
            format!("{short}<{functor_alone}>"),
        ];
        let fitting = shorter.into_iter().find(fits);
        return fitting
            .unwrap_or_else(|| cut(&format!("…<{functor_alone}>"), width).into_owned())
            .into();
    }
    let fold = |keep| rewrite_nested(&plain, keep, |_, _| "…".to_owned());
    let mut shorter = std::iter::once(plain.clone()).chain((0..4).rev().map(fold));
    if let Some(fitting) = shorter.find(fits) {
        return fitting.into();
    }
    let bare = fold(0).replace("(…)", "").replace("<…>", "");
    let tails = bare
        .match_indices("::")
        .map(|(index, _)| format!("…{}", &bare[index..]));
    let last = bare.rsplit("::").next().unwrap_or(&bare);
    let fitting = std::iter::once(bare.clone()).chain(tails).find(fits);
    fitting
        .unwrap_or_else(|| cut(last, width).into_owned())
        .into()
}

/// Rust's `<Vec<T> as Drop>::drop` as `Vec<T>::drop`.
fn without_trait(name: String) -> String {
    let implementation = name.strip_prefix('<').and_then(|it| {
        let end = rewrite_nested(&name, 0, |_, inside| " ".repeat(inside.len())).find(">::")?;
        let inside = it.get(..end.checked_sub(1)?)?;
        let implementor = inside.rsplit_once(" as ").map_or(inside, |it| it.0);
        Some(format!("{implementor}{}", name.get(end + 1..)?))
    });
    implementation.unwrap_or(name)
}

/// The name of a generic kernel of PyTorch's, CUB's or CUTLASS's, and the argument that does its work.
fn functor(name: &str) -> Option<(&str, &str)> {
    static LAUNCHER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"^(?:\w+::)*(\w*elementwise_kernel\w*|(?:reduce|multi_tensor_apply|device)_kernel|Kernel2?)<",
        )
    });
    static WORK: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"\w*(Functor|functor|[kK]ernel|cutlass|Gemm|Ops?\b)\w*"));
    const WRAPPERS: [&str; 4] = ["gpu_kernel", "naryFunctor", "ReduceOp", "func_wrapper"];
    let launcher = LAUNCHER.captures(name)?.get(1)?;
    let mut words = WORK
        .find_iter(&name[launcher.end()..])
        .map(|it| it.as_str());
    let functor = words.find(|word| !WRAPPERS.iter().any(|it| word.contains(it)))?;
    Some((launcher.as_str(), functor))
}

/// Template arguments without scopes or parameters. A lambda is left as the function that holds
/// it, which is what tells PyTorch's kernels apart.
fn plain_arguments(arguments: &str) -> String {
    static CLUTTER: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"::(\{lambda#\d+\}|operator\b( const)?)|\bvoid "));
    let mut depth = 0;
    let outside_parentheses = |&c: &char| {
        let before = depth;
        depth += i32::from(c == '(') - i32::from(c == ')');
        before <= 0 && depth <= 0
    };
    let text: String = arguments.chars().filter(outside_parentheses).collect();
    let mut plain = String::new();
    for part in CLUTTER.replace_all(&text, "").split("::") {
        let scope_start = plain
            .trim_end_matches(|c: char| c.is_alphanumeric() || c == '_')
            .len();
        plain.truncate(scope_start);
        plain += if plain.ends_with('>') { "::" } else { "" };
        plain += part;
    }
    plain.replace(" >", ">").trim_end().to_owned()
}

/// Replaces the text inside more than `keep` levels of `<>` and `()`. `rewrite` gets the opening
/// bracket and the text, unless that is empty.
fn rewrite_nested(name: &str, keep: usize, rewrite: impl Fn(char, &str) -> String) -> String {
    let (mut result, mut inside, mut depth) = (String::new(), String::new(), 0);
    let flush = |result: &mut String, inside: &mut String| {
        if let (Some(bracket), false) = (result.chars().next_back(), inside.is_empty()) {
            *result += &rewrite(bracket, &std::mem::take(inside));
        }
    };
    for (index, c) in name.char_indices() {
        let is_symbol = || {
            let before = &name[..index];
            let operator = before
                .strip_suffix(c)
                .unwrap_or(before)
                .ends_with("operator");
            operator || before.ends_with('-') || before.ends_with("<=")
        };
        if c == ')' || (c == '>' && !is_symbol()) {
            depth -= usize::from(depth > 0);
        }
        if depth <= keep {
            flush(&mut result, &mut inside);
            result.push(c);
        } else {
            inside.push(c);
        }
        depth += usize::from(c == '(' || (c == '<' && !is_symbol()));
    }
    flush(&mut result, &mut inside);
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_keep_what_tells_them_apart() {
        let name = "ab::detail::kernel<4, Functor<std::array<char*, 3>>>(int, Functor<float>)";
        assert_eq!(
            short_name(name, 60),
            "ab::detail::kernel<4, Functor<array<char*, 3>>>(…)"
        );
        assert_eq!(short_name(name, 30), "ab::detail::kernel<…>(…)");
        assert_eq!(short_name(name, 16), "…::kernel");
        assert_eq!(
            short_name("a::operator<<(std::ostream&)", 20),
            "a::operator<<(…)"
        );
    }

    #[test]
    fn a_lambda_is_named_after_the_function_that_holds_it() {
        let lambda = "ns::(anonymous namespace)::clamp(ns::Iterator&)::{lambda()#3}::operator()() \
                      const::{lambda(float)#1}";
        let name =
            format!("void ns::each<8, {lambda}, std::array<char*, (long)2> >(int, {lambda})");
        assert_eq!(
            short_name(&name, 60),
            "ns::each<8, clamp, array<char*, 2>>(…)"
        );
        assert_eq!(short_name(&name, 20), "ns::each<…>(…)");
    }

    #[test]
    fn libraries_names_keep_the_work_that_they_do() {
        let copy = "void at::native::vectorized_elementwise_kernel<8, at::native::bfloat16_copy_kernel_cuda(\
                    at::TensorIteratorBase&)::{lambda(float)#1}, std::array<char*, (unsigned long)2> >(int)";
        let product = "void at::native::elementwise_kernel<128, 2, at::native::gpu_kernel_impl_nocast<\
                       at::native::BinaryFunctor<float, at::native::binary_internal::MulFunctor<float> > > >(int)";
        #[rustfmt::skip]
        let cases = [
            (copy, 60, "vectorized_elementwise_kernel<bfloat16_copy_kernel_cuda>"),
            (copy, 40, "vectorized_elementwise<bfloat16_copy>"),
            (copy, 20, "…<bfloat16_copy>"),
            (product, 40, "elementwise_kernel<MulFunctor>"),
            ("void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_64x64_16x6_nn_align4>(Params)", 32, "…<cutlass_80_tensorop_s1688gemm…"),
            ("cudnn_generated_fort_native_sdpa_sm90_flash_bprop_wgmma_f16_knob_26", 30, "cudnn_sdpa_sm90_flash_bprop_w…"),
            ("<alloc::vec::Vec<T,A> as core::ops::drop::Drop>::drop", 30, "Vec<T,A>::drop"),
            ("<regex_automata::hybrid::dfa::DFA>::next_state", 30, "DFA::next_state"),
            ("core::slice::sort::stable::quicksort::partition", 32, "…::stable::quicksort::partition"),
        ];
        for (name, width, short) in cases {
            assert_eq!(short_name(name, width), short);
        }
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]
        #[test]
        fn any_name_fits(name in "(Kernel2<|<|>|::|\\(|\\)| as |Op|operator|[a-c日é ,-]){0,30}", width in 0..40usize) {
            assert!(short_name(&name, width).width() <= width);
        }
    }
}
