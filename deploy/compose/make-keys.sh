#!/bin/sh
# Makes an authority and everyone's credentials in the working folder, for the user with id $1.
set -eu
[ -e authority/issued.json ] || collab-pac ca init authority
for site in north south west; do
    [ -e "$site/cert.pem" ] && continue
    collab-node request "$site" --name "$site"
    collab-pac ca sign authority "$site/request.pem" --site "$site" --out "$site"
done
if [ ! -e hub/cert.pem ]; then
    collab-pac request hub --name hub
    collab-pac ca sign authority hub/request.pem --coordinator hub --out hub
fi
chown -R "$1" hub north south west
