//! nvprof's layouts, byte for byte, on made-up observations with round figures.

use cyclemap::collect::host::run_start;
use cyclemap::profile::gpu::{Counters, DeviceFunction, Geometry, Launch, Queue, Resources};
use cyclemap::profile::gpu_counters::*;
use cyclemap::profile::{Pass, Profile, Run, store};
use cyclemap::units::Nanos;

use crate::support::{Sandbox, stderr, succeed};

const QUEUE: Queue = Queue {
    device: 0,
    context: 1,
    stream: 7,
};

/// What `nvprof -i` prints of a run, after its first line.
fn shown(run: Run, flags: &[&str]) -> String {
    let (sandbox, mut profile) = (Sandbox::default(), Profile::default());
    profile.runs.insert(run.start.id, run);
    store::save(&profile, &sandbox.path("saved")).unwrap();
    let text = stderr(&succeed(
        sandbox.cyclemap(&["nvprof", "-i", "saved"]).args(flags),
    ));
    text.replacen("======== Profiling result:\n", "", 1)
}

fn traced() -> Run {
    let total = |name, device, calls, [time, min, max]: [u64; 3]| Total {
        name,
        device,
        calls,
        time: Nanos(time),
        min: Nanos(min),
        max: Nanos(max),
    };
    let copy = Transfer {
        name: 0,
        start: Nanos(347_740_000),
        duration: Nanos(169_240),
        queue: QUEUE,
        correlation: 113,
        bytes: 256 << 10,
        source: Memory::Pageable,
        destination: Some(Memory::Device),
    };
    let kernel = Launch {
        kernel: 1,
        geometry: Geometry {
            grid: [128, 1, 1],
            block: [256, 1, 1],
        },
        resources: Some(Resources {
            registers_per_thread: 10,
            shared_bytes_per_block: 4096,
            local_bytes_per_thread: 0,
        }),
        queue: QUEUE,
        correlation: 114,
        start: Nanos(347_920_000),
        duration: Nanos(17_506),
        ..Launch::default()
    };
    let process = ProcessTrace {
        devices: [(0, "GeForce GT 1030".to_owned())].into(),
        names: ["[CUDA memcpy HtoD]", "_Z3sumPiS_", "cudaMalloc"]
            .map(str::to_owned)
            .into(),
        totals: vec![
            total(0, Some(0), 1, [168_000; 3]),
            total(1, Some(0), 3, [504_000, 103, 335_000]),
            total(2, None, 1, [79_194_000; 3]),
        ],
        launches: vec![kernel],
        transfers: vec![copy],
        calls: vec![ApiCall {
            name: 2,
            start: Nanos(1500),
            duration: Nanos(757),
            thread: 1,
            correlation: 9,
        }],
        ..ProcessTrace::default()
    };
    let mut run = Run::new(run_start(Pass::Trace, &["./app".into()], None));
    run.gpu_trace = Some(GpuTrace {
        processes: vec![process],
        gpu: Detail::Each,
        api: Detail::Each,
    });
    run
}

/// Two launches, of which the second lacks its throughput.
fn measured(events: &[&str], metrics: &[&str]) -> Run {
    let scope = |events, names: &[&str]| Scope {
        events,
        names: names.iter().map(|&name| name.to_owned()).collect(),
        ..Scope::default()
    };
    let names = [
        "smsp__sass_branch_targets_threads_uniform.sum",
        "smsp__sass_branch_targets_threads_divergent.sum",
        "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum.per_second",
    ];
    let launch = |values: &[f64]| Launch {
        counters: Some(Box::new(Counters {
            values: names
                .map(str::to_owned)
                .into_iter()
                .zip(values.to_vec())
                .collect(),
            scopes: vec![0, 1],
        })),
        queue: QUEUE,
        ..Launch::default()
    };
    let mut run = Run::new(run_start(
        Pass::Metrics,
        &["./app".into(), "a b".into()],
        None,
    ));
    run.gpu_counters = Some(GpuCounters {
        processes: vec![MeasuredProcess {
            kernels: vec![DeviceFunction {
                cubin: None,
                symbol: "_Z11mathKernel1Pf".into(),
            }],
            launches: vec![launch(&[8.0, 2.0, 49_152.0]), launch(&[6.0, 4.0])],
            devices: [(0, "GeForce GTX 1080".to_owned())].into(),
            lacking: [(0, ["nvlrx__bytes.sum".to_owned()].into())].into(),
            ..MeasuredProcess::default()
        }],
        scopes: vec![scope(true, events), scope(false, metrics)],
    });
    run
}

#[test]
fn summary() {
    let expected =
        "            Type  Time(%)      Time     Calls       Avg       Min       Max  Name
 GPU activities:   75.00%  504.00us         3  168.00us     103ns  335.00us  sum(int*, int*)
                   25.00%  168.00us         1  168.00us  168.00us  168.00us  [CUDA memcpy HtoD]
      API calls:  100.00%  79.194ms         1  79.194ms  79.194ms  79.194ms  cudaMalloc
";
    assert_eq!(shown(traced(), &[]), expected);
    let expected = r#""Type","Time(%)","Time","Calls","Avg","Min","Max","Name"
,%,us,,us,us,us,
"GPU activities",75.000000,504.000000,3,168.000000,0.103000,335.000000,"_Z3sumPiS_"
"GPU activities",25.000000,168.000000,1,168.000000,168.000000,168.000000,"[CUDA memcpy HtoD]"
"#;
    assert_eq!(
        shown(
            traced(),
            &["--csv", "--print-gpu-summary", "--demangling", "off"]
        ),
        expected
    );
}

#[test]
fn a_named_unit_moves_to_a_row_of_its_own_and_rounds_nothing_to_zero() {
    let expected =
        "            Type  Time(%)      Time     Calls       Avg       Min       Max  Name
                        %        ms                  ms        ms        ms
      API calls:   100.00  79.19400         1  79.19400  79.19400  79.19400  cudaMalloc
";
    assert_eq!(
        shown(traced(), &["-u", "ms", "--print-api-summary"]),
        expected
    );
    assert_eq!(
        shown(traced(), &["-u", "col", "--print-api-summary"]),
        expected
    );
    assert!(shown(traced(), &["-u", "s", "--csv"]).contains(",0.000168,1.03e-07,"));
}

#[test]
fn traces() {
    let expected = "   Start  Duration            Grid Size      Block Size     Regs*    SSMem*    DSMem*      Size  Throughput  SrcMemType  DstMemType           Device   Context    Stream  Name
347.74ms  169.24us                    -               -         -         -         -  256.00KB  1.4426GB/s    Pageable      Device  GeForce GT 1030         1         7  [CUDA memcpy HtoD]
347.92ms  17.506us            (128 1 1)       (256 1 1)        10  4.0000KB        0B         -           -           -           -  GeForce GT 1030         1         7  sum(int*, int*) [114]
";
    assert_eq!(
        &shown(traced(), &["--print-gpu-trace"])[..expected.len()],
        expected
    );
    let expected = r#""Start","Duration","Grid X","Grid Y","Grid Z","Block X","Block Y","Block Z","Registers Per Thread","Static SMem","Dynamic SMem","Size","Throughput","SrcMemType","DstMemType","Device","Context","Stream","Name","Correlation_ID"
us,us,,,,,,,,KB,KB,KB,GB/s,,,,,,,
347740.000000,169.240000,,,,,,,,,,256.000000,1.442570,"Pageable","Device","GeForce GT 1030 (0)","1","7","[CUDA memcpy HtoD]",113
347920.000000,17.506000,128,1,1,256,1,1,10,4.000000,0.000000,,,,,"GeForce GT 1030 (0)","1","7","sum(int*, int*)",114
"#;
    assert_eq!(shown(traced(), &["--print-gpu-trace", "--csv"]), expected);
    let expected = "   Start  Duration  Name\n1.5000us     757ns  cudaMalloc\n";
    assert_eq!(shown(traced(), &["--print-api-trace"]), expected);
    let expected = "\"Start\",\"Duration\",\"Name\",\"Correlation_ID\"\nus,us,,\n1.500000,0.757000,\"cudaMalloc\",9\n";
    assert_eq!(shown(traced(), &["--print-api-trace", "--csv"]), expected);
}

#[test]
fn events_then_metrics_then_the_way_to_the_source_line() {
    let expected = r#"======== Event result:
Invocations                                Event Name         Min         Max         Avg       Total
Device "GeForce GTX 1080 (0)"
    Kernel: mathKernel1(float*)
          2                          divergent_branch           2           4           3           6

======== Metric result:
Invocations                               Metric Name                        Metric Description         Min         Max         Avg
Device "GeForce GTX 1080 (0)"
    Kernel: mathKernel1(float*)
          2                         branch_efficiency                         Branch Efficiency      60.00%      80.00%      70.00%
======== Note: branch_efficiency is 70.00% in mathKernel1(float*). To see which source line diverges, build with -lineinfo and run: cyclemap run -- ./app 'a b'
"#;
    let run = || measured(&["divergent_branch"], &["branch_efficiency"]);
    assert_eq!(shown(run(), &[]), expected);
    let expected = r#"======== Event result:
"Device","Kernel","Invocations","Event Name","Min","Max","Avg","Total"
"GeForce GTX 1080 (0)","mathKernel1(float*)",2,"divergent_branch",2,4,3,6

======== Metric result:
"Device","Kernel","Invocations","Metric Name","Metric Description","Min","Max","Avg"
"GeForce GTX 1080 (0)","mathKernel1(float*)",2,"branch_efficiency","Branch Efficiency",60.000000%,80.000000%,70.000000%
"#;
    assert_eq!(shown(run(), &["--csv"]), expected);
}

#[test]
fn what_was_not_measured_is_said_and_is_never_zero() {
    let run = || measured(&[], &["gld_throughput", "nvlink_total_data_received"]);
    let text = shown(run(), &[]);
    assert!(
        text.contains("\"gld_throughput\" was not measured on 1 launch on device 0"),
        "{text}"
    );
    assert!(text.contains("\"nvlink_total_data_received\" cannot be found on device 0"));
    assert!(text.ends_with("          1                            gld_throughput                    Global Load Throughput  1.5000MB/s  1.5000MB/s  1.5000MB/s\n"));
    assert!(shown(run(), &["--print-gpu-trace"]).ends_with("<INVALID>\n"));
    assert!(shown(measured(&[], &["ipc"]), &[]).ends_with("No events/metrics were profiled.\n"));
}

#[test]
fn hostile_names_stay_text() {
    let mut run = traced();
    run.gpu_trace.as_mut().unwrap().processes[0].names[1] = "=a\"\n\x1b[2J".into();
    assert!(shown(run.clone(), &["--csv"]).contains(r#""'=a""\n\u{1b}[2J""#));
    assert!(!shown(run, &[]).contains('\x1b'));
}
