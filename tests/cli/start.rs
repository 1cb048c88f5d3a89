//! `zectx run` and `zectx env`. tools/test-wheel and tools/test-dpcpp run real programs through them.

use std::fs;
use std::path::{Path, PathBuf};

use crate::*;

/// The command under a prefix, with files that stand for the libraries.
struct Prefix {
    path: PathBuf,
    _folder: tempfile::TempDir,
}

impl Prefix {
    fn new(name: &str, libraries: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().canonicalize().unwrap().join(name);
        ["bin", "lib"].into_iter().for_each(|part| fs::create_dir_all(path.join(part)).unwrap());
        // A file that this process had open for writing could still be open in another test's child, and not run.
        Command::new("cp").arg(program().pop().unwrap()).arg(path.join("bin/zectx")).text();
        libraries.iter().for_each(|library| fs::write(path.join("lib").join(library), library).unwrap());
        Self { path, _folder: folder }
    }

    fn complete(name: &str) -> Self {
        Self::new(name, &["libur_adapter_zectx.so", "libze_soft.so"])
    }

    fn zectx(&self, driver: &str, arguments: &str) -> Command {
        let mut command = command(&[self.path.join("bin/zectx").into()], driver, arguments);
        command.env_clear().env("PATH", "/usr/bin:/bin");
        command
    }
}

#[test]
fn the_adapter_is_found_under_intels_name_and_discovery_stays_on() {
    let prefix = Prefix::complete("prefix");
    let mut command = prefix.zectx("auto", "run -- sh -c");
    command.arg(
        r#"cat "${UR_ADAPTERS_SEARCH_PATH%%,*}/libur_adapter_level_zero.so.0"
        echo " ${UR_ADAPTERS_SEARCH_PATH#*,} $UR_LOADER_USE_LEVEL_ZERO_V2" ${UR_ADAPTERS_FORCE_LOAD-no} \
            ${SYCL_UR_USE_LEVEL_ZERO_V2-no} ${ZE_ENABLE_ALT_DRIVERS-no} ${LD_LIBRARY_PATH-no}"#,
    );
    command.env("UR_ADAPTERS_FORCE_LOAD", "other.so").env("SYCL_UR_USE_LEVEL_ZERO_V2", "1");

    assert_eq!(
        command.env("UR_ADAPTERS_SEARCH_PATH", "/theirs").text(),
        "libur_adapter_zectx.so /theirs 0 no no no no\n"
    );
}

#[test]
fn the_recording_flags_become_variables_with_whole_paths() {
    let prefix = Prefix::complete("prefix");
    let mut command = prefix.zectx("auto", "run --trace {rank}.csv --timeline lib/t.json --summary -- sh -c");
    command.arg("echo $ZECTX_TRACE $ZECTX_TRACE_DETAIL $ZECTX_TIMELINE $ZECTX_SUMMARY").current_dir(&prefix.path);

    assert_eq!(command.text(), format!("{0}/{{rank}}.csv stacks {0}/lib/t.json 1\n", prefix.path.display()));
    prefix.zectx("auto", "run --timeline /nonexistent/t.json true").fails_with(&["/nonexistent/t.json", "folder"]);
    prefix.zectx("auto", "env --trace-detail python").fails_with(&["--trace"]);
}

#[test]
fn it_becomes_the_program_and_passes_arguments_and_exit_codes() {
    let prefix = Prefix::complete("prefix");
    let mut command = prefix.zectx("auto", "run sh -c");
    command.args([r#"printf '%s|' $PPID "$@"; exit 7"#, "sh", "--json", "a b", "$(true)"]);

    command.run().code(7).stdout(format!("{}|--json|a b|$(true)|", std::process::id()));
    prefix.zectx("auto", "run -- ./absent").run().code(127);
    prefix.zectx("auto", "run").fails_with(&["COMMAND"]);
}

#[test]
fn a_shell_that_evaluates_env_has_what_run_gives_even_twice_over() {
    let prefix = Prefix::complete("it's a $(false) `name`");
    let zectx = prefix.path.join("bin/zectx");
    let variables = |script: &str| {
        let mut shell = Command::new("sh");
        shell.env_clear().env("PATH", "/usr/bin:/bin").env("UR_ADAPTERS_FORCE_LOAD", "other.so");
        shell.arg("-c").arg(format!("{script} env | grep -E '^(UR|ZE|LD)' | sort")).arg(&zectx).text()
    };
    let (run, evaluate) = (r#""$0" run --driver soft --"#, r#"eval "$("$0" env --driver soft)";"#);

    let wanted = variables(run);

    assert!(wanted.contains(&format!("ZE_ENABLE_ALT_DRIVERS={}/lib/libze_soft.so", prefix.path.display())), "{wanted}");
    for script in [evaluate.into(), evaluate.repeat(2), format!("{run} {run}")] {
        assert_eq!(variables(&script), wanted, "{script}");
    }
}

#[test]
fn it_composes_with_affinity_in_either_order() {
    let prefix = Prefix::complete("prefix");
    let affinity = "affinity --local-rank 3 --device-count 2 --";
    for (outer, inner) in [(affinity, "run --"), ("run --", affinity)] {
        let mut command = prefix.zectx("auto", outer);
        command.arg(prefix.path.join("bin/zectx")).args(inner.split(' '));
        assert_eq!(command.args(["printenv", "ZE_AFFINITY_MASK", "UR_LOADER_USE_LEVEL_ZERO_V2"]).text(), "1\n0\n");
    }
}

#[test]
fn spirv_is_turned_on_where_its_runtime_lies_unless_the_user_has_chosen() {
    let set = |prefix: &Prefix, choice| {
        prefix.zectx("soft", "env --json").env("ZECTX_SOFT_SPIRV", choice).json()["set"].clone()
    };
    let prefix = Prefix::complete("prefix");
    assert_eq!(set(&prefix, "")["ZECTX_SOFT_SPIRV"], Value::Null);

    fs::write(prefix.path.join("lib/libintelocl.so"), "").unwrap();

    assert_eq!(set(&prefix, "")["ZECTX_SOFT_SPIRV"], "on");
    assert_eq!(set(&prefix, "off")["ZECTX_SOFT_SPIRV"], Value::Null);
    let path = set(&prefix, "on")["LD_LIBRARY_PATH"].as_str().unwrap().to_owned();
    assert!(path.split(':').any(|folder| Path::new(folder) == prefix.path.join("lib")), "{path}");
}

#[test]
fn what_is_missing_or_in_the_way_is_named() {
    Prefix::new("prefix", &[]).zectx("auto", "run true").fails_with(&["libur_adapter_zectx.so", "tools/install"]);
    Prefix::complete("prefix").zectx("null", "env").fails_with(&["libze_null.so"]);
    Prefix::complete("a,b").zectx("auto", "env").fails_with(&["a,b", "comma"]);
    Prefix::complete("prefix").zectx("auto", "run --json true").fails_with(&["zectx env --json"]);

    let prefix = Prefix::new("prefix", &["libintelocl.so"]);
    let mut command = prefix.zectx("soft", "devices");
    command.env("ZECTX_SOFT_SPIRV", "on").env("LD_LIBRARY_PATH", prefix.path.join("lib"));
    command.fails_with(&["ZECTX_SOFT_SPIRV", "libintelocl.so", "pip install intel-opencl-rt"]);
}
