#!/bin/bash
# web_servers.sh USER...: on a cluster's login host, as root, starts what the packages' files in /tmp/packaging ask for.
#   nginx     the site's portal, at portal.test:8080/sledger/. A user's password is their name
#   Apache    for each user, at localhost:UID/pun/sys/sledger/. Like OnDemand's nginx it runs as that user, and has
#             Passenger start the app. Debian has Passenger's module only for Apache

set -euo pipefail
cd /tmp

start_site() {
    local user
    echo sledger-web:x:5009:5009::/:/bin/false >>/srv/passwd
    echo sledger-web:x:5009:www-data >>/srv/group
    install -d -o sledger-web -g sledger-web -m 750 /run/sledger-web
    # shellcheck disable=SC2046 # These are the command's words.
    setpriv --reuid sledger-web --regid sledger-web --init-groups setsid --fork \
        $(sed -n 's,^ExecStart=/usr/bin/,,p' packaging/systemd/sledger-web.service) </dev/null >/srv/log/web.log 2>&1

    mkdir -m 777 nginx
    for user in "$@" erin root stranger; do echo "$user:{PLAIN}$user"; done >nginx/sledger.htpasswd
    sed 's,/etc/nginx/,/tmp/nginx/,' packaging/nginx/sledger.conf >nginx/sledger.conf
    cat >nginx/nginx.conf <<END
user www-data;
pid /tmp/nginx/pid;
events {}
http {
    access_log off;
    $(printf '%s_temp_path /tmp/nginx/temp; ' client_body proxy fastcgi uwsgi scgi)
    server { listen 127.0.0.1:8080 default_server; return 421; }
    server { listen 127.0.0.1:8080; server_name portal.test; include /tmp/nginx/sledger.conf; }
}
END
    nginx -e /srv/log/nginx.log -c /tmp/nginx/nginx.conf </dev/null
}

start_passenger() {
    local folder=/tmp/pun-$1 modules=/usr/lib/apache2/modules
    install -d -o "$1" -m 700 "$folder"
    cat >"$folder/apache.conf" <<END
LoadModule mpm_event_module $modules/mod_mpm_event.so
LoadModule authz_core_module $modules/mod_authz_core.so
LoadModule alias_module $modules/mod_alias.so
Include /etc/apache2/mods-available/passenger.load
Include /etc/apache2/mods-available/passenger.conf
ServerName localhost
Listen 127.0.0.1:$(id -u "$1")
PidFile $folder/pid
ErrorLog /srv/log/passenger-$1.log
DocumentRoot $folder
PassengerInstanceRegistryDir $folder
PassengerUserSwitching off
PassengerDefaultUser $1
PassengerLoadShellEnvvars off
PassengerDisableSecurityUpdateCheck on
PassengerDisableAnonymousTelemetry on
Alias /pun/sys/sledger /tmp/packaging/ondemand/public
<Location /pun/sys/sledger>
    PassengerBaseURI /pun/sys/sledger
    PassengerAppRoot /tmp/packaging/ondemand
</Location>
END
    setpriv --reuid "$1" --regid "$1" --init-groups apache2 -d "$folder" -f apache.conf </dev/null
}

start_site "$@"
for user; do start_passenger "$user"; done
until [[ -S /run/sledger-web/socket ]]; do sleep 0.1; done
