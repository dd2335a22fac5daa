#compdef planish
# zsh completion for planish, which itself says what may come next.

local -a before=("${(@Q)words[2,CURRENT-1]}") offers
local program=${(Q)words[1]} line result=1
[[ $program != \~/* ]] || program=$HOME/${program#*/}
compset -P 1 '--*=' && before+=("${IPREFIX%=}")
for line in ${(f)"$($program __complete "${before[@]}" "$PREFIX" 2>/dev/null)"}; do
    case $line in
    files) _files && result=0 ;;
    folders) _files -/ && result=0 ;;
    *) offers+=("${${line/$'\t'/:}%:}") ;;
    esac
done
_describe planish offers && result=0
return result
