//! What every picture has in common: its title, its size and its formats.

use std::{fs, io::Cursor, process::Command};

use serde_json::json;

use crate::{job::job_with_a_burst, support::*};

const TITLE: &str = "Größe</text><script>&\")(\\";

/// Each command that draws, and the file that it leaves. `EXT` stands for the format.
const COMMANDS: [(&str, &str); 4] = [
    ("job 7 --plot job.EXT", "job.EXT"),
    ("roofline io.posix -o io.EXT", "io.EXT"),
    ("snakemake edge.log --data edge.sacct.psv --plot run.EXT", "run.EXT"),
    ("stats -p --image EXT", "completed_AllocCPUS_by_Elapsed.EXT"),
];

fn with_inputs() -> Sandbox {
    let sandbox = job_with_a_burst();
    sandbox.record([job("8", "wren", 0, 30, "cpu=1")]);
    sandbox.write("io.posix", crate::roofline::text(100, 1000));
    for name in ["edge.log", "edge.sacct.psv"] {
        sandbox.write(name, fs::read(sample(&format!("workflow/{name}"))).unwrap());
    }
    sandbox
}

/// Draws with each command in each format, and checks its files, whose path lacks the extension.
fn each_picture(extensions: &[&str], check: impl Fn(&str)) {
    let sandbox = with_inputs();
    for (command, file) in COMMANDS {
        for extension in extensions {
            sandbox
                .typed(&format!("{} --size 800x600 --title {TITLE}", command.replace("EXT", extension)))
                .succeeded();
        }
        check(sandbox.path(file.replace("EXT", "")).to_str().unwrap());
    }
}

#[test]
#[ignore = "needs Python: scripts/test tools"]
fn an_svg_is_xml_in_which_the_title_is_text() {
    let read = "import json, sys, xml.etree.ElementTree as xml; svg = xml.parse(sys.argv[1]).getroot(); \
                print(json.dumps([svg.get('width'), svg.get('height'), svg.find('{*}text').text]))";
    each_picture(&["svg"], |file| {
        assert_eq!(python(read, &[&format!("{file}svg")]), json!(["800", "600", TITLE]))
    });
}

#[test]
#[ignore = "needs Poppler: scripts/test tools"]
fn poppler_draws_a_pdf_as_the_png_is_and_finds_its_text() {
    let poppler = |program: &str, arguments: &[&str]| {
        let output = Command::new(program).args(arguments).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{program}: {output:?}");
        output.stdout
    };
    each_picture(&["png", "pdf"], |file| {
        let mut reader =
            png::Decoder::new(Cursor::new(fs::read(format!("{file}png")).unwrap())).read_info().unwrap();
        assert_eq!(reader.info().size(), (800, 600));
        let mut of_png = vec![0; 800 * 600 * 4];
        reader.next_frame(&mut of_png).unwrap();

        let pdf = format!("{file}pdf");
        assert_contains(&String::from_utf8(poppler("pdftotext", &[&pdf, "-"])).unwrap(), TITLE);
        let of_pdf = poppler("pdftoppm", &["-r", "96", &pdf]);
        let of_pdf = of_pdf.strip_prefix(b"P6\n800 600\n255\n").unwrap();
        let reds = || of_png.iter().step_by(4).zip(of_pdf.iter().step_by(3));
        let inked = reds().filter(|(png, _)| **png < 128).count();
        let unlike = reds().filter(|(png, pdf)| png.abs_diff(**pdf) > 128).count();
        assert!(inked > 1000 && unlike < inked / 3, "{file}: {unlike} pixels of {inked} differ");
    });
}

#[test]
fn the_plot_and_the_sparkline_agree_on_the_peak() {
    let sandbox = job_with_a_burst();
    let page = sandbox.stdout(&["job", "7", "--plot", "job.svg"]);
    for peak in ["up to 5", "up to 4 KiB/s", "up to 0.5"] {
        assert_contains(&page, &format!("{peak}\n"));
        assert_contains(&sandbox.read("job.svg"), &format!(">{peak}<"));
    }
}

#[test]
fn the_rooflines_ticks_have_one_notation() {
    // 100 operations in a million bytes, so the axis runs from below 10⁻⁴; the other point lies at 0.1.
    let sandbox = with_inputs();
    sandbox.write("big.posix", crate::roofline::text(100, 1_000_000));
    sandbox.typed("roofline io.posix big.posix -o io.svg").succeeded();
    let svg = sandbox.read("io.svg");
    assert!(["10⁻⁴", "10⁻³", "10⁻²", "10⁻¹"].iter().all(|tick| svg.contains(&format!(">{tick}<"))), "{svg}");
    assert!(!svg.contains(">0.0"));
}

#[test]
fn sizes_have_limits_and_options_need_a_plot() {
    let sandbox = with_inputs();
    for size in ["299x600", "800x5001", "800", "0x0", "8e2x600", "99999999999x600"] {
        sandbox.typed(&format!("job 7 --plot --size {size}")).failed_with(2, "each from 300 to 5000");
    }
    for size in ["300x300", "300X5000", "5000×300"] {
        for (command, _) in COMMANDS {
            sandbox.typed(&format!("{} --size {size}", command.replace("EXT", "svg"))).succeeded();
        }
    }
    sandbox.typed("job 7 --title x").failed_with(2, "--plot");
    sandbox.typed("stats --size 800x600").failed_with(2, "--make-plot");
    sandbox.typed("job 7 --plot job.gif").failed_with(2, ".png, .svg or .pdf");
    sandbox.typed("report -o page.pdf").failed_with(2, "print it from a browser");
}
