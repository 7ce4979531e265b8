#!/bin/sh
# The demo's stand-in for a coding agent. It calls no model: each bead's work is written below.
echo "Scripted agent (no model), working on $GEMBA_BEAD_ID"
gemba-state working --note "following its script"
case $GEMBA_BEAD_ID in
shop-1)
    echo "Open from nine to five." > hours.txt
    ;;
shop-2)
    rm README.md check.sh
    echo "oops" > prices.txt
    gemba-ask --kind blocker --text "I tidied up, and now the prices are gone. What now?"
    exec sleep 600
    ;;
shop-3.1)
    echo "net 100" > net.txt
    ;;
shop-3.2)
    # Wrong at first, and right once the failed check has come back in the prompt.
    if grep -q "tax must be" "$GEMBA_PROMPT_FILE"; then echo "tax 20"; else echo "tax 200"; fi > tax.txt
    ;;
shop-3.3)
    echo "shipping 5" > shipping.txt
    ;;
shop-3.4)
    # It can only add these up if it sees the work of the beads that blocked it.
    cat net.txt tax.txt shipping.txt | awk '{ sum += $2 } END { print "total", sum }' > total.txt
    ;;
esac
git add --all && git commit --quiet --message "Do $GEMBA_BEAD_ID"
gemba-state bead-done
