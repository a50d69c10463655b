//! Tells what came ready-made from what the user built or wrote, by its path.

/// Not all of `/usr`: containers keep programs in `/usr/src`, and `make install` in `/usr/local/bin`.
#[rustfmt::skip]
const PREFIXES: &[&str] = &[
    "/bin/", "/sbin/", "/lib/", "/lib32/", "/lib64/", "/usr/bin/", "/usr/sbin/", "/usr/games/",
    "/usr/lib", "/usr/share/", "/usr/src/debug/", "/usr/local/include/", "/usr/local/lib",
    "/usr/local/cuda", "/usr/local/go/", "/nix/store/", "/snap/",
];
#[rustfmt::skip]
const PARTS: &[&str] = &[
    "/.cargo/registry/", "/.cargo/git/", "/cargo/registry/", "/.rustup/", "/pkg/mod/", "/.conan",
    "/vcpkg_installed/", "/_deps/", "/node_modules/", "/site-packages/", "/dist-packages/",
    "/lib/python3", "/libpython3", "/bin/python", "/conda-bld/", "/sysroot/", "/torchinductor_",
];

/// Whether a binary or a source file came with the system, a toolchain or a package manager.
pub(crate) fn is_installed(path: &str) -> bool {
    PREFIXES.iter().any(|it| path.starts_with(it)) || PARTS.iter().any(|it| path.contains(it))
}

/// The folder or the file of the installed Python package that a file is of.
pub(crate) fn python_package(path: &str) -> Option<&str> {
    let inside = |part: &str| Some(path.rfind(part)? + part.len());
    let after = |start: usize| Some(start + path[start..].find('/')? + 1);
    let start = inside("-packages/").or_else(|| after(inside("/lib/python3")?))?;
    Some(&path[..after(start).unwrap_or(path.len())])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_python_package_is_a_folder_or_a_single_file() {
        let ends = [
            ("site-packages/a/", "b/c.py"),
            ("site-packages/a.py", ""),
            ("json/", "tool.py"),
        ];
        for (package, rest) in ends {
            let package = format!("/usr/lib/python3.12/{package}");
            assert_eq!(python_package(&format!("{package}{rest}")), Some(&*package));
        }
        assert_eq!(python_package("/app/main.py"), None);
    }

    #[test]
    fn packages_are_installed_and_programs_beside_them_are_not() {
        let installed = "/usr/bin/xz /lib64/ld-linux-x86-64.so.2 /usr/local/bin/python3.12 \
            /usr/src/debug/zlib/inflate.c /usr/src/app/venv/lib/python3.12/site-packages/a.so \
            /usr/local/cuda-13.0/lib64/libcublas.so.13 /nix/store/a-glibc/lib/libc.so.6";
        let own = "/usr/src/app/target/release/app /usr/app/main.py /usr/local/bin/app \
            /library/main.c /home/ada/lib/libmine.so";
        for (paths, expected) in [(installed, true), (own, false)] {
            for path in paths.split(' ') {
                assert_eq!(is_installed(path), expected, "{path}");
            }
        }
    }
}
