//! What sreport says of the hour before any moment.

use std::collections::BTreeMap;

use crate::harness::Cluster;

pub struct Sreport<'a> {
    cluster: &'a Cluster,
    /// Shell text that sets the zone in which that moment is noon, and the day that it is there.
    zone: String,
    day: String,
}

impl<'a> Sreport<'a> {
    pub fn of_hour_before(noon: i64, cluster: &'a Cluster) -> Self {
        let west = noon % 86_400 - 43_200;
        let (sign, size) = (if west < 0 { "-" } else { "" }, west.abs());
        let zone = format!("export TZ=LAB{sign}{}:{}:{}", size / 3600, size / 60 % 60, size % 60);
        let day = cluster.run(&format!("{zone}; date -d @{noon} +%F"));
        cluster.run("kill $(</srv/log/slurmdbd.pid)");
        cluster.wait_until("! pgrep slurmdbd");
        cluster.run(&format!("{zone}; MARIADB_TLS_DISABLE_PEER_VERIFICATION=1 slurmdbd &>/dev/null"));
        cluster.wait_until(&format!("{zone}; sacctmgr -i rollup {day}T11:00 {day}T12:00"));
        Self { cluster, zone, day }
    }

    fn rows(&self, tres: &str, report: &str) -> Vec<Vec<String>> {
        let Self { zone, day, .. } = self;
        let command =
            format!("sreport -nP -t seconds -T {tres} cluster {report} start={day}T11:00 end={day}T12:00");
        let printed = self.cluster.run(&format!("{zone}; {command}"));
        println!("{command}\n{printed}");
        printed.lines().map(|line| line.split('|').map(str::to_owned).collect()).collect()
    }

    /// Allocated, Down, PLND Down, Idle with Planned (`Reserved` to both releases), and Reported.
    pub fn utilization(&self, tres: &str) -> [i64; 5] {
        let row =
            self.rows(tres, "utilization format=Allocated,Down,PlannedDown,Idle,Reserved,Reported").remove(0);
        let figure = |column: usize| row[column].parse::<i64>().unwrap();
        [figure(0), figure(1), figure(2), figure(3) + figure(4), figure(5)]
    }

    /// By account and user, where not zero. An account's own line has no user.
    pub fn account_utilization_by_user(&self, tres: &str) -> BTreeMap<[String; 2], i64> {
        let rows = self.rows(tres, "AccountUtilizationByUser format=Account,Login,Used");
        let used = rows.into_iter().map(|row| ([row[0].clone(), row[1].clone()], row[2].parse().unwrap()));
        used.filter(|(_, seconds)| *seconds > 0).collect()
    }

    pub fn length_of_reservation(&self, name: &str) -> i64 {
        let times = format!(
            "SLURM_TIME_FORMAT=%s sacctmgr -nP show reservations names={name} format=TimeEnd,TimeStart"
        );
        self.cluster.run(&format!("echo $(($({times} | tr '|' -)))")).parse().unwrap()
    }
}
