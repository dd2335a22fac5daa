# bash completion for planish, which itself says what may come next.
# shellcheck shell=bash

_planish() {
    # bash cuts words at = and :, so pieces with no space between them are joined again.
    local words=() rest=${COMP_LINE:0:COMP_POINT} piece i
    for ((i = 0; i <= COMP_CWORD; i++)); do
        piece=${COMP_WORDS[i]}
        if ((i == 0)) || [[ $rest == [[:space:]]* ]]; then words+=(""); fi
        rest=${rest#"${rest%%[![:space:]]*}"}
        ((i < COMP_CWORD)) || piece=$rest
        words[${#words[@]} - 1]+=$piece
        rest=${rest:${#piece}}
    done
    local typed=${words[${#words[@]} - 1]}
    words=("${words[@]:1:${#words[@]}-2}")
    if [[ $typed == --*=* ]]; then
        words+=("${typed%%=*}")
        typed=${typed#*=}
    fi

    local line kind="" path
    COMPREPLY=()
    while IFS= read -r line; do
        case $line in
        files) kind="file" ;;
        folders) kind="directory" ;;
        *) COMPREPLY+=("${line%%$'\t'*}") ;;
        esac
    done < <("${1/#\~\//$HOME/}" __complete "${words[@]}" "$typed" 2>/dev/null)
    [[ $kind ]] || return 0
    while IFS= read -r path; do
        COMPREPLY+=("$path")
        compopt -o filenames
    done < <(compgen -A "$kind" -- "$2")
}

complete -F _planish planish
