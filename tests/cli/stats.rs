use std::fs;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn the_report_is_what_pandas_describes() {
    let sandbox = Sandbox::new();
    sandbox.stdout(&["stats", "-d", &sample("layouts/stats-input.psv"), "-r", "-o", "out"]);
    let expected = fs::read_to_string(sample("layouts/stats-expected.csv")).unwrap();
    assert_eq!(sandbox.read("out/completed_job_statistics.csv"), expected);
}

#[test]
#[ignore = "needs SciPy: scripts/test tools"]
fn the_eight_plots_have_their_old_names_and_scipys_lines() {
    let sandbox = Sandbox::new();
    let lines =
        sandbox.rows(&["stats", "-d", &sample("layouts/stats-input.psv"), "--make_plot", "-c", "-o", "out"]);
    // The three completed jobs, read off the file.
    let fits = python(
        r#"
import json, sys
from scipy.stats import linregress
M, G = 2**20, 2**30
jobs = dict(cpus=[8, 16, 4], elapsed_s=[3600, 93600, 600], peak_mem_bytes=[G, 4 * G, 2 * G],
            read_bytes=[100.5 * M, 200 * M, 1536 * G + M], write_bytes=[10 * M, 20 * M, 5 * G + M])
print(json.dumps([list(linregress(jobs[line["x"]], jobs[line["y"]]))[:3] for line in json.loads(sys.argv[1])]))
"#,
        &[&json!(lines).to_string()],
    );
    assert_eq!(lines.len(), 8);
    for (line, fit) in lines.iter().zip(fits.as_array().unwrap()) {
        for (field, expected) in ["slope", "intercept", "r"].into_iter().zip(fit.as_array().unwrap()) {
            assert_close(&line[field], expected.as_f64().unwrap(), 1e-9);
        }
    }
    let metrics = ["AllocCPUS", "Elapsed", "MaxRSS", "MaxDiskRead", "MaxDiskWrite"];
    for (x, y) in
        ["AllocCPUS", "MaxDiskRead"].into_iter().flat_map(|x| metrics.map(|y| (x, y))).filter(|(x, y)| x != y)
    {
        assert!(
            fs::read(sandbox.path(format!("out/cleaned_completed_{x}_by_{y}.png")))
                .unwrap()
                .starts_with(b"\x89PNG")
        );
    }
}

#[test]
fn one_job_gives_no_plot_and_none_gives_no_file() {
    let (sandbox, dump) = (Sandbox::new(), sample("layouts/stats-input.psv"));
    let lines = sandbox.rows(&["stats", "-d", &dump, "-p", "-q", "blast", "-o", "none"]);
    assert_eq!(pick(&lines, "jobs,slope,model"), json!(vec![json!([1, null, null]); 8]));
    sandbox.write("blast_completed_AllocCPUS_by_Elapsed.png", "");
    assert_contains(
        &sandbox.run(&["stats", "-d", &dump, "-p", "-q", "blast"]).succeeded().stderr,
        "no plot of run time against CPUs: only one job has both figures; \
         ./blast_completed_AllocCPUS_by_Elapsed.png is from an earlier run",
    );
    sandbox
        .run(&["stats", "-d", &dump, "-r", "-q", "nothing", "-o", "none"])
        .failed_with(1, "named \"nothing\"");
    assert!(!sandbox.path("none").exists());
}

const PLOT: &str = "completed_AllocCPUS_by_Elapsed.svg";

/// CPUs and seconds.
const SKEWED: [(u32, i64); 7] = [(1, 70), (2, 110), (4, 260), (8, 380), (16, 900), (64, 2500), (512, 21_000)];

fn with_jobs(jobs: impl IntoIterator<Item = (u32, i64)>, name: impl Fn(usize) -> String) -> Sandbox {
    Sandbox::with(jobs.into_iter().enumerate().map(|(index, (cpus, seconds))| {
        let mut job = job(&(index + 1).to_string(), "wren", 0, seconds, &format!("cpu={cpus}"));
        job.request.name = Some(name(index).into());
        job
    }))
}

/// The row of run time against CPUs, and its plot.
fn plotted(sandbox: &Sandbox, scale: &str) -> (Value, String) {
    let rows = sandbox.rows(&["stats", "-p", "--image", "svg", "--scale", scale]);
    let row = rows.into_iter().find(|row| row["x"] == "cpus" && row["y"] == "elapsed_s");
    (row.unwrap(), sandbox.read(PLOT))
}

/// The points of each element that `pattern` finds, by the numbers that it captures.
fn shapes(svg: &str, pattern: &str) -> Vec<Vec<[f64; 2]>> {
    let points = |found: regex::Captures| {
        let numbers = found[1].split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok());
        Vec::from_iter(numbers).chunks(2).map(|pair| [pair[0], pair[1]]).collect()
    };
    regex::Regex::new(pattern).unwrap().captures_iter(svg).map(points).collect()
}

const DOTS: &str = r#"<circle (cx="\d+" cy="\d+") r="\d+" opacity="0.7""#;
const LINES: &str = r#"<polyline [^>]*stroke-width="12" points="([^"]*)""#;

#[test]
fn the_fit_is_straight_on_its_axes_and_has_scipys_figures_and_numpys_band() {
    let sandbox = with_jobs(SKEWED, |_| "work".into());
    // From scipy.stats.linregress, and the band at the first and the last job from numpy.polyfit's covariance.
    let linear = [40.869_467_381, 58.890_471_402, 0.999_903_424, 40.216_445_788, 41.522_488_974];
    let power = [0.913_659_159, 1.811_382_738, 0.998_129_097, 0.849_319_112, 0.977_999_206];
    for (scale, model, figures, band, label) in [
        ("auto", "power", power, [1.722_626, 1.900_139, 4.167_788, 4.405_676], "y = 1.08 min × x^0.914"),
        (
            "linear",
            "linear",
            linear,
            [-27.388, 226.907, 20_683.787, 21_284.328],
            "y = (40.9 s per CPU) x + 58.9 s",
        ),
    ] {
        let (row, svg) = plotted(&sandbox, scale);
        assert_eq!(row["model"], model);
        let of_fit = ["fit_slope", "fit_intercept", "fit_r", "fit_slope_low", "fit_slope_high"];
        for (field, expected) in
            of_fit.into_iter().zip(figures).chain(["slope", "intercept", "r"].into_iter().zip(linear))
        {
            assert_close(&row[field], expected, 1e-6);
        }
        let name = if model == "power" { "Power law, fitted to the logarithms" } else { "Linear fit" };
        assert_contains(&svg, &format!(">{name}: {label},  R = {:.3}<", figures[2]));
        let table = sandbox.stdout(&["stats", "-p", "--image", "svg", "--scale", scale]);
        assert!(table.lines().any(|line| line.contains(model) && line.ends_with(label)), "{table}");

        // The dots of the first and the last job say which height stands for which figure.
        let on_axis = |figure: f64| if model == "power" { figure.log10() } else { figure };
        let dots = shapes(&svg, DOTS).concat();
        let [low, high] = [f64::max, f64::min].map(|end| dots.iter().map(|dot| dot[1]).reduce(end).unwrap());
        let height = |y: f64| low + (high - low) * (y - on_axis(70.0)) / (on_axis(21_000.0) - on_axis(70.0));
        let line = shapes(&svg, LINES).pop().unwrap();
        let outline = shapes(&svg, r#"<polygon [^>]*points="([^"]*)""#).pop().unwrap();
        let (last, middle) = (outline.len() - 1, outline.len() / 2);
        assert_eq!(line.len(), 2);
        let drawn = [outline[0], outline[last], outline[middle - 1], outline[middle], line[0], line[1]];
        let ends = [1.0, 512.0].map(|x| figures[0] * on_axis(x) + figures[1]);
        for (point, expected) in drawn.into_iter().zip(band.into_iter().chain(ends)) {
            assert!((point[1] - height(expected.max(0.0))).abs() < 3.0, "{model}: {point:?} for {expected}");
        }
    }
    let csv = sandbox.stdout(&["stats", "-p", "--image", "svg", "--format", "csv"]);
    assert!(csv.starts_with("x,y,jobs,slope,intercept,r,model,"), "{csv}");
}

#[test]
fn a_power_law_leaves_out_zeros_and_says_so() {
    let (row, svg) =
        plotted(&with_jobs([(1, 3), (10, 300), (100, 30_000), (4, 0)], |_| "work".into()), "log");
    assert_eq!(pick(std::slice::from_ref(&row), "jobs,fit_jobs"), json!([[4, 3]]));
    assert_contains(&svg, "y = 3 s × x^2.000,  R = 1.000");
    assert_contains(&svg, "the fit leaves out 1 job with a zero");
    assert_eq!(shapes(&svg, DOTS).len(), 4);
}

#[test]
fn two_jobs_have_a_line_and_no_band() {
    let (row, svg) = plotted(&with_jobs([(1, 10), (2, 30)], |_| "work".into()), "auto");
    assert_eq!(pick(&[row], "fit_slope,fit_slope_low"), json!([[20, null]]));
    assert!(!svg.contains("confidence"));
}

#[test]
fn the_commonest_names_have_a_colour_each_and_a_legend() {
    // Every second job is n0, every fourth n1, and so on. Beyond 1,500 jobs, they are drawn as dots.
    for (jobs, first, others) in
        [(1999, "n0 (1,000)", "all others (7)"), (1023, "n0 (512)", "all others (3)")]
    {
        let sandbox = with_jobs((0..jobs).map(|n| (n % 37 + 1, n.into())), |n| {
            format!("n{}", (n + 1).trailing_zeros())
        });
        let (_, svg) = plotted(&sandbox, "auto");
        for entry in [first, others, "95% confidence band"] {
            assert_contains(&svg, &format!(">{entry}<"));
        }
        assert!(svg.contains(">n7 (") && !svg.contains(">n8 ("));
        // Okabe and Ito's blue, orange and green, in the legend and in the panel.
        assert!(["#0072B2", "#E69F00", "#009E73"].iter().all(|colour| svg.matches(colour).count() > 1));
    }
}

#[test]
fn a_constant_metric_gives_a_box_of_the_other() {
    let sandbox = with_jobs(SKEWED.map(|(_, seconds)| (8, seconds)), |_| "work".into());
    let (row, svg) = plotted(&sandbox, "linear");
    assert_eq!(row["model"], Value::Null);
    assert_contains(&svg, "CPUs: 8 in every job, so there is no fit");
    assert_contains(&svg, ">work (7)<");
    let dots = shapes(&svg, DOTS).concat();
    let [left, right] = [f64::min, f64::max].map(|end| dots.iter().map(|dot| dot[0]).reduce(end).unwrap());
    let corners = shapes(&svg, LINES).concat();
    // From numpy.percentile.
    for quartile in [185.0, 380.0, 1700.0] {
        let x = left + (right - left) * (quartile - 70.0) / (21_000.0 - 70.0);
        assert!(corners.iter().any(|corner| (corner[0] - x).abs() < 3.0), "{quartile}: {corners:?}");
    }
    let ran = sandbox.typed("stats -p --image svg").succeeded();
    assert_contains(&ran.stdout, "none: cpus is constant");
    assert_contains(&ran.stderr, "no plot of peak memory against CPUs: no job has both figures");
    assert_contains(&ran.stderr, "Wrote 1 plot:");
    assert!(!sandbox.path("completed_AllocCPUS_by_MaxRSS.svg").exists());
}
