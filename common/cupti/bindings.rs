//! One macro declares constants, structures and functions under NVIDIA's own names.

/// Declares a part of a library. The module must `use` the `cupti` module, and each section may
/// be left out.
///
/// ```text
/// bindings! {
///     library CUPTI, headers ["cupti_pcsampling.h"];
///     constants { CUPTI_STALL_REASON_STRING_SIZE: usize = 128; }
///     structs { CUpti_PCSamplingStallReason { pcSamplingStallReasonIndex: u32, samples: u32 } }
///     prefixes { CUpti_Activity { kind: u32 } }
///     params { CUpti_PCSamplingEnableParams { ctx: Handle } => cuptiPCSamplingEnable }
///     functions { cuptiActivityEnable(kind: u32); }
/// }
/// ```
///
/// - Fields must be plain data, since `Default` is all zeros.
/// - `prefixes` are structures of which only the first fields are declared.
/// - `params` get their leading size and `pPriv` fields from the macro, and `Default` sets the size.
///   `Name { … }: field` ends that size with an earlier field, as a few of NVIDIA's do.
///   `=> name` declares the function whose one argument is a pointer to them.
/// - Functions are `unsafe`, are looked up on first use, and return `Result<(), cupti::Error>`.
/// - The module gets a test that compares every value, offset and size with NVIDIA's headers.
macro_rules! bindings {
    (
        library $library:ident, headers [$($header:literal),*];
        $(constants { $($constant:ident: $kind:ty = $value:expr;)* })?
        $(structs { $($struct:ident { $($field:ident: $type:ty),* $(,)? })* })?
        $(prefixes { $($prefix:ident { $($prefix_field:ident: $prefix_type:ty),* $(,)? })* })?
        $(params { $(
            $params:ident { $($param:ident: $param_type:ty),* $(,)? } $(: $last:ident)? $(=> $taker:ident)?
        )* })?
        $(functions { $($function:ident($($argument:ident: $argument_type:ty),* $(,)?);)* })?
    ) => {
        $($(
            #[allow(non_upper_case_globals)]
            pub const $constant: $kind = $value;
        )*)?
        $($(cupti::bindings!(@struct $struct { $($field: $type),* } |_zeros| {});)*)?
        $($(cupti::bindings!(@struct $prefix { $($prefix_field: $prefix_type),* } |_zeros| {});)*)?
        $($(cupti::bindings!(
            @struct $params { structSize: usize, pPriv: usize $(, $param: $param_type)* }
            |zeros| {
                // NVIDIA's sizes end with the last field, before any padding.
                let ends = [16 $(, std::mem::offset_of!($params, $param) + size_of::<$param_type>())*];
                zeros.structSize = ends[ends.len() - 1];
                $(zeros.structSize = std::mem::offset_of!($params, $last) + size_of_val(&zeros.$last);)?
            }
        );)*)?
        $($($(cupti::bindings!(@function $library, $taker(params: *mut $params));)?)*)?
        $($(cupti::bindings!(@function $library, $function($($argument: $argument_type),*));)*)?

        #[test]
        fn declarations_match_the_headers() {
            #[allow(unused_mut)]
            let mut claims = cupti::layout::Claims::new(&[$($header),*]);
            $($(claims.constant(stringify!($constant), $constant as i64);)*)?
            $($(
                claims.size(stringify!($struct), size_of::<$struct>());
                cupti::bindings!(@fields claims, $struct { $($field: $type),* });
            )*)?
            $($(cupti::bindings!(@fields claims, $prefix { $($prefix_field: $prefix_type),* });)*)?
            $($(
                claims.announced_size(stringify!($params), $params::default().structSize);
                cupti::bindings!(@fields claims, $params { $($param: $param_type),* });
            )*)?
            claims.check();
        }
    };
    (@function $library:ident, $function:ident($($argument:ident: $type:ty),*)) => {
        /// # Safety
        ///
        /// The arguments must be as NVIDIA's header describes them.
        #[allow(non_snake_case, clippy::too_many_arguments)]
        pub unsafe fn $function($($argument: $type),*) -> Result<(), cupti::Error> {
            type Function = unsafe extern "C" fn($($type),*) -> u32;
            static ADDRESS: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
            cupti::$library.call(stringify!($function), &ADDRESS, |address| {
                // SAFETY: the symbol has the declared signature, and the caller vouches for the
                // arguments.
                unsafe { std::mem::transmute::<usize, Function>(address)($($argument),*) }
            })
        }
    };
    (@struct $name:ident { $($field:ident: $type:ty),* } |$zeros:ident| $finish:block) => {
        #[repr(C)]
        #[derive(Clone, Copy)]
        #[allow(non_camel_case_types, non_snake_case)]
        pub struct $name {
            $(pub $field: $type),*
        }

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: the fields are integers and pointers, for which all zeros is a value.
                #[allow(unused_mut)]
                let mut $zeros: Self = unsafe { std::mem::zeroed() };
                $finish
                $zeros
            }
        }
    };
    (@fields $claims:ident, $name:ident { $($field:ident: $type:ty),* }) => {
        $($claims.field(
            stringify!($name),
            stringify!($field),
            std::mem::offset_of!($name, $field),
            size_of::<$type>(),
        );)*
    };
}

pub(crate) use bindings;
