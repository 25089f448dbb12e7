# Wraps the files that scripts/package has staged, and gets its macros from there.

%global debug_package %{nil}
%global _build_id_links none
%global __os_install_post %{nil}
%global __provides_exclude_from \\.so$

Name: sledger
Version: %{our_version}
Release: 1%{?dist}
Summary: Exact job history, efficiency and usage reports for Slurm
License: GPL-3.0-or-later

%description
The sledger command reports on jobs from the ledger that the slurm-ledger
plugins write, or from what sacct prints. It also holds the server, which
shows each user their own jobs.

%package jobcomp
Release: 1.slurm%{slurm_version}%{?dist}
Summary: slurm-ledger plugin for the controller of Slurm %{slurm_version}
Requires: %{slurm_package}

%description jobcomp
Records each job in the ledger as it ends. In any other version of Slurm it
stands down, so it does not hold back an upgrade.

%package spank
Release: 1.slurm%{slurm_release}%{?dist}
Summary: slurm-ledger plugin for the compute nodes of Slurm %{slurm_release}
Requires: %{slurm_package}

%description spank
Measures the CPU time, memory, I/O and GPU use of each step. In any other
release of Slurm it stands down, so it does not hold back an upgrade.

%install
cp -a %{staged}/*/. %{buildroot}

%post
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    systemctl try-restart sledger-serve.service sledger-web.service || :
fi

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    (cd /usr/lib/systemd/system && systemctl disable --now sledger-*) || :
fi

%post jobcomp -f %{make_store}

%post spank
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :

%files
%config(noreplace) /etc/slurm/sledger.toml
/usr/bin/sledger
/usr/bin/sledger-mail
/usr/lib/systemd/system/*
%exclude /usr/lib/systemd/system/slurm*.service.d
/usr/share/sledger
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%doc /usr/share/doc/sledger
%doc /usr/share/man/man1/*

%files jobcomp
%{plugin_dir}/jobcomp_sledger.so
/usr/lib/systemd/system/slurmctld.service.d
%doc /usr/share/doc/sledger-jobcomp

%files spank
%{plugin_dir}/spank_sledger.so
/usr/lib/systemd/system/slurmd.service.d
%doc /usr/share/doc/sledger-spank
