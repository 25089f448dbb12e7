//! The roofline on a page.

use sledger_draw::html::Section;

pub fn section(picture: Option<String>) -> Section {
    let remark = match picture {
        Some(_) => {
            "Jobs on the left move data in large blocks, and those on the right in many small ones. A job is left out if it lacks the count that the legend names."
        }
        None => {
            "No job has counts of I/O operations. sacct keeps none: they come from the SPANK plugin, or from Darshan."
        }
    };
    Section { picture, ..Section::new("roofline", "I/O roofline") }.saying(remark)
}
