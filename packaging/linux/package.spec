# build.sh defines the pkg_* macros, and has already laid the files out.
Name: %{pkg_name}
Version: %{pkg_version}
Release: 1
Summary: %{pkg_summary}
License: Apache-2.0
Group: System/Management
Packager: %{pkg_maintainer}

%description
%{pkg_description}

%install
cp -a %{pkg_root}/. %{buildroot}

%if "%{pkg_name}" == "drover-agent"
%post
if [ "$1" -eq 1 ]; then
    systemctl enable drover-agent.service >/dev/null 2>&1 || :
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    # User data installs this while the kubelet waits for it, and the agent starts after the kubelet.
    if [ "$1" -eq 1 ]; then verb=restart; else verb=try-restart; fi
    systemctl --no-block "$verb" drover-agent.service || :
fi

%preun
if [ "$1" -eq 0 ]; then
    systemctl disable drover-agent.service >/dev/null 2>&1 || :
    systemctl stop drover-agent.service >/dev/null 2>&1 || :
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi
%endif

%files
/usr/bin/*
%doc /usr/share/man/man1/*
%license /usr/share/licenses/%{pkg_name}
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%if "%{pkg_name}" == "drover-agent"
/usr/lib/systemd/system/drover-agent.service
%dir /etc/drover
%config(noreplace) /etc/drover/agent.toml
%endif

%changelog
* %{pkg_date} %{pkg_maintainer} - %{pkg_version}-1
- Release %{pkg_version}
