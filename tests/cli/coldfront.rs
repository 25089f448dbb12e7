//! `packaging/coldfront`, in a real ColdFront.

use serde_json::json;

use crate::{pypi, support::*, web::Portal};

/// January of 2024 for `vision`, on the cluster `lab`, and an allocation that has expired.
const ALLOCATIONS: &str = r#"
from django.contrib.auth.models import User
from coldfront.core.allocation.models import *
from coldfront.core.field_of_science.models import FieldOfScience
from coldfront.core.project.models import *
from coldfront.core.resource.models import *

pi = User.objects.create_superuser("wren")
status, field = ProjectStatusChoice.objects.get(name="Active"), FieldOfScience.objects.create(description="Vision")
project = Project.objects.create(title="Vision", pi=pi, status=status, field_of_science=field)
cluster = Resource.objects.create(name="Lab", resource_type=ResourceType.objects.get(name="Cluster"))
kind = ResourceAttributeType.objects.get(name="slurm_cluster")
ResourceAttribute.objects.create(resource=cluster, resource_attribute_type=kind, value="lab")
for account, state in ("vision", "Active"), ("speech", "Expired"):
    status = AllocationStatusChoice.objects.get(name=state)
    allocation = Allocation.objects.create(project=project, status=status, start_date="2024-01-01", end_date="2024-01-31")
    allocation.resources.add(cluster)
    for name, value in ("slurm_account_name", account), ("Core Usage (Hours)", 1000), ("Accelerator Usage (Hours)", 40):
        kind = AllocationAttributeType.objects.get(name=name)
        AllocationAttribute.objects.create(allocation=allocation, allocation_attribute_type=kind, value=value)
"#;

const SET_UP: &str = "from django.core.management import call_command
for name in 'migrate add_default_project_choices add_resource_defaults add_allocation_defaults'.split(): call_command(name)";

const PROJECTS_PAGE: &str = r#"
from django.contrib.auth.models import User
from django.test import Client
client = Client(HTTP_HOST="localhost")
client.force_login(User.objects.get(username="wren"))
print(client.get("/project/1/").content.decode())
"#;

#[test]
#[ignore = "needs ColdFront from PyPI: scripts/test tools"]
fn coldfront_shows_our_usage_and_gives_us_its_budgets() {
    let charged = |id: &str, (account, cluster): (&str, &str), day: i64, hours: i64, allocated: &str| {
        let mut job = job(id, "wren", day * 24 * HOUR, hours * HOUR, allocated);
        (job.association.account, job.association.cluster) = (Some(account.into()), Some(cluster.into()));
        job
    };
    // The second job has 24 of its hours on the allocation's last day. The third and the fourth are not its own.
    let sandbox = Sandbox::with([
        charged("1", ("vision", "lab"), 3, 10, "cpu=8,gres/gpu=1"),
        charged("2", ("vision", "lab"), 30, 48, "cpu=5"),
        charged("3", ("vision", "other"), 3, 10, "cpu=100"),
        charged("4", ("speech", "lab"), 3, 10, "cpu=100"),
    ]);
    sandbox.program("sledger", &format!("exec {} \"$@\"", env!("CARGO_BIN_EXE_sledger")));
    let rates = "[billing]\ncurrency = 'EUR'\n[[billing.rates]]\nfrom = 2020-01-01\ncpu_hour = 0.25\n";
    sandbox.write("billing.toml", rates);
    let run = |program: &str, arguments: &[&str], variables: &[(&str, &str)]| {
        let (mut command, sledger) = (pypi::program(program), sandbox.command(&[]));
        command.env_clear().envs(sledger.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.envs([("DEBUG", "True"), ("SECRET_KEY", "test")]).envs(variables.iter().copied());
        Ran::from(command.current_dir(sandbox.path("")).args(arguments).output().unwrap())
    };
    let in_coldfront = |code: &str| run("coldfront", &["shell", "-c", code], &[]).succeeded().stdout;
    let path = sample("../../packaging/coldfront/sledger_coldfront.py");
    let script = |line: &str, variables| {
        run("python", &[vec![&path[..]], line.split(' ').collect()].concat(), variables)
    };
    in_coldfront(&format!("{SET_UP}\n{ALLOCATIONS}"));

    let printed = script("usage", &[]).succeeded().stdout;
    let page = in_coldfront(PROJECTS_PAGE);
    assert_contains(&page, "Core Usage (Hours): 200.0/1000 (20.0 %)");
    assert_contains(&page, "Accelerator Usage (Hours): 10.0/40 (25.0 %)");
    assert!(!printed.contains("speech"), "{printed}");

    let (portal, token) = (Portal::start(&sandbox, &[]), sandbox.stdout(&["token", "create"]));
    let url = format!("http://{}/api/v1", portal.address());
    let [good, bad] =
        [token.trim(), "sledger_0"].map(|token| [("SLEDGER_API", &url[..]), ("SLEDGER_TOKEN", token)]);
    assert_eq!(script("usage --dry-run", &good).succeeded().stdout, printed);
    script("usage", &bad).failed_with(1, "401");

    script("budgets --cpu-hour 0.25 --into billing.toml", &[]).failed_with(1, "--gpu-hour");
    for price in ["9", "2"] {
        script(&format!("budgets --cpu-hour 0.25 --gpu-hour {price} --into billing.toml"), &[]).succeeded();
    }
    assert!(sandbox.read("billing.toml").starts_with(rates));
    assert_eq!(
        pick(&sandbox.rows(&["accounts", "--budgets"]), "account,budget,budget_until"),
        json!([["vision", 330.0, "2024-02-01T00:00:00+00:00"]])
    );

    sandbox.stdout(&["prune", "--before", "2024-01-10", "--yes"]);
    let after_pruning = script("usage", &[]);
    assert!(
        after_pruning.stdout == printed || after_pruning.stderr.contains("keeps its usage"),
        "{after_pruning:?}"
    );
}
