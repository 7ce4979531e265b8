#!/bin/sh
# usage.sh SECONDS...   After each pause, report the model's new replies, which hold the token counts.
# usage.sh skip         Mark a resumed conversation's replies as seen.
# Hooks carry no counts themselves. Nor does one follow the last Stop hook, so a turn's end goes too.
wanted='"usage":|"subtype":"turn_duration"'
main=$(sed -n '1s/^[^{]*{[^{]*"transcript_path": *"\([^"]*\)".*/\1/p')
[ -n "$main" ] || exit 0

hand_over() {
    wc -c "$main" "${main%.jsonl}"/subagents/*.jsonl | while read -r size file; do
        mark=$GEMBA_SPOOL/.seen.${file##*/}
        seen=0
        [ -s "$mark" ] && read -r seen < "$mark"
        [ -f "$file" ] && [ "$size" -gt "$seen" ] || continue
        if [ "$1" != skip ] && replies=$(tail -c "+$((seen + 1))" "$file" | grep -E "$wanted"); then
            printf '%s\n' "$replies" | "${0%/*}/../bin/gemba-report" usage || continue
        fi
        echo "$size" > "$mark.$$" && mv "$mark.$$" "$mark"
    done
}

for pause in "$@"; do
    [ "$pause" = skip ] || sleep "$pause"
    hand_over "$pause"
done
