#!/bin/sh
# Report a permission request and wait for its answer. The dialog in the pane stays usable, and
# the first answer wins. An empty answer means that the request is over.
request=$$.$(date +%s)
report=${0%/*}/../bin/gemba-report
trap '"$report" withdrawn request "$request"; exit 0' TERM INT HUP
{ printf '{"request": "%s", "hook": ' "$request"; cat; echo '}'; } | "$report" request || exit 0
looks=0
until [ -e "$GEMBA_INBOX/$request" ]; do
    [ -d "$GEMBA_INBOX" ] || exit 0
    looks=$((looks + 1))
    if [ "$looks" -lt 200 ]; then sleep 0.05; else sleep 0.3; fi
done
exec cat "$GEMBA_INBOX/$request"
